// SPDX-License-Identifier: MIT

// A container runtime's part in CNI, done by CNI's own library.
//
// Usage: runtime add|check|del CALL, where CALL is JSON with the fields of call.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/containernetworking/cni/libcni"
)

type call struct {
	List    json.RawMessage
	Path    []string
	Cache   string
	Runtime libcni.RuntimeConf
}

func run(verb string, text string) error {
	var c call
	if err := json.Unmarshal([]byte(text), &c); err != nil {
		return err
	}
	list, err := libcni.ConfListFromBytes(c.List)
	if err != nil {
		return err
	}
	cni, ctx := libcni.NewCNIConfigWithCacheDir(c.Path, c.Cache, nil), context.Background()
	// This asks each plugin for its versions.
	if _, err := cni.ValidateNetworkList(ctx, list); err != nil {
		return err
	}
	switch verb {
	case "add":
		result, err := cni.AddNetworkList(ctx, list, &c.Runtime)
		if err != nil {
			return err
		}
		return result.Print()
	case "check":
		return cni.CheckNetworkList(ctx, list, &c.Runtime)
	case "del":
		return cni.DelNetworkList(ctx, list, &c.Runtime)
	}
	return fmt.Errorf("there is no verb %q", verb)
}

func main() {
	if err := run(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
