# SPDX-License-Identifier: MIT
# Two networks on one VLAN, and a pod in each. host-local knows only its own node's addresses, so
# use an IPAM plugin for the whole cluster once the switches have uplinks.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: blue
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "name": "blue",
      "type": "pvio",
      "dir": "/run/pvio",
      "vlan": 10,
      "capabilities": {"mac": true},
      "ipam": {"type": "host-local", "subnet": "198.18.0.0/24", "dataDir": "/run/cni/networks"}
    }
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: blue-app
spec:
  config: |
    {"cniVersion": "1.0.0", "name": "blue-app", "type": "pvio", "dir": "/run/pvio", "vlan": 10, "kind": "app"}
---
# It gets the interface net1.
apiVersion: v1
kind: Pod
metadata:
  name: web
  annotations:
    k8s.v1.cni.cncf.io/networks: blue
spec:
  containers:
    - name: web
      image: pvio:0.1.0
      command: [sleep, infinity]
---
# It gets the socket /run/pvio/net1.sock, and counts the frames that arrive there.
apiVersion: v1
kind: Pod
metadata:
  name: counter
  annotations:
    k8s.v1.cni.cncf.io/networks: blue-app
spec:
  containers:
    - name: counter
      image: pvio:0.1.0
      command: [/usr/bin/pvio, gen, rx, --name, net1]
      env:
        - name: POD_UID
          valueFrom:
            fieldRef: {fieldPath: metadata.uid}
      volumeMounts:
        - {name: sockets, mountPath: /run/pvio, subPathExpr: $(POD_UID), readOnly: true}
  volumes:
    - name: sockets
      hostPath: {path: /run/pvio/pods, type: DirectoryOrCreate}
