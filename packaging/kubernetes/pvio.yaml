# SPDX-License-Identifier: MIT
# A switch and its CNI plugin on each node. docs/cni.md explains it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pvio
  namespace: kube-system
data:
  pvio.toml: |
    version = 1
    # Seconds. The next switch may have to wait for its image.
    keep = 900

    # An uplink, without which pods reach only those on their own node:
    # [[port]]
    # kind = "netdev"
    # name = "eth1"
    # trunk = "all"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pvio
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: pvio}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pvio}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      tolerations: [{operator: Exists}]
      initContainers:
        - name: install
          image: pvio:0.1.0
          # By renaming, so that the runtime never runs half a file.
          command:
            - sh
            - -ec
            - |
              install -m 755 /usr/bin/pvio /host/cni/.pvio.new
              mv -f /host/cni/.pvio.new /host/cni/pvio
          securityContext: {privileged: true}
          volumeMounts:
            - {name: plugins, mountPath: /host/cni}
      containers:
        - name: switch
          image: pvio:0.1.0
          command: [/usr/bin/pvio, switch, --config, /etc/pvio/pvio.toml, --dir, /run/pvio]
          # For /dev/net/tun. The switch gives up the capabilities that it does not need.
          securityContext: {privileged: true}
          readinessProbe:
            exec:
              command: [/usr/bin/pvio, status, --dir, /run/pvio]
            timeoutSeconds: 6
          # A limit on CPU would stall frames.
          resources:
            requests: {cpu: 250m, memory: 128Mi}
          volumeMounts:
            - {name: run, mountPath: /run/pvio}
            - {name: config, mountPath: /etc/pvio, readOnly: true}
            # Pods get their interfaces faster if the switch can see their namespaces' mounts.
            - {name: netns, mountPath: /run/netns, readOnly: true, mountPropagation: HostToContainer}
      volumes:
        - name: run
          hostPath: {path: /run/pvio, type: DirectoryOrCreate}
        - name: netns
          hostPath: {path: /run/netns, type: DirectoryOrCreate}
        - name: plugins
          hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}
        - name: config
          configMap: {name: pvio}
---
# It holds the pods' interfaces while the switch's pod is replaced.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pvio-keeper
  namespace: kube-system
spec:
  # It must never be replaced at the same time as the switch.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app.kubernetes.io/name: pvio-keeper}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pvio-keeper}
    spec:
      # So that it needs no CNI plugin itself.
      hostNetwork: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      tolerations: [{operator: Exists}]
      # As its container's first process, it ignores the signal to stop.
      terminationGracePeriodSeconds: 1
      containers:
        - name: keeper
          image: pvio:0.1.0
          command: [/usr/bin/pvio, keeper, --dir, /run/pvio]
          # So that SELinux lets it share descriptors with the switch. It gives up every capability.
          securityContext: {privileged: true}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          volumeMounts:
            - {name: run, mountPath: /run/pvio}
      volumes:
        - name: run
          hostPath: {path: /run/pvio, type: DirectoryOrCreate}
