// SPDX-License-Identifier: MIT
//! The manifests in `packaging/kubernetes`, with no cluster. Each container is its command in mount
//! and PID namespaces of its own, so that all its processes end with it.

use pvio_control::{Client, Request, Status};

use super::*;

fn read(file: &str) -> String {
    fs::read_to_string(format!("{REPOSITORY}/packaging/kubernetes/{file}")).unwrap()
}

fn object(file: &str, kind: &str, name: &str) -> Value {
    let path = format!("{REPOSITORY}/packaging/kubernetes/{file}");
    let all: Vec<Value> = serde_json::from_str(&run(&format!("yq --slurp . {path}"))).unwrap();
    all.into_iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).expect(name)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Where the test's node has a volume.
fn source(volume: &Value) -> String {
    let Some(name) = volume["configMap"]["name"].as_str() else {
        let path = volume["hostPath"]["path"].as_str().unwrap().replace("/opt/cni/bin", PLUGINS[0]);
        if volume["hostPath"]["type"] == "DirectoryOrCreate" {
            fs::create_dir_all(&path).unwrap();
        }
        return path;
    };
    fs::create_dir_all("/run/config").unwrap();
    for (file, text) in object("pvio.yaml", "ConfigMap", name)["data"].as_object().unwrap() {
        fs::write(format!("/run/config/{file}"), text.as_str().unwrap()).unwrap();
    }
    "/run/config".to_owned()
}

/// Runs a command of one of a pod's containers. A volume at `/run/pvio` is mounted there; for the
/// others the command gets the node's path, so that the test makes no directory outside `/run`.
fn start(pod: &Value, container: &Value, command: &Value) -> Process {
    assert_eq!(container["image"], concat!("pvio:", env!("CARGO_PKG_VERSION")));
    let words = items(command).map(|word| word.as_str().unwrap().replace("/usr/bin/pvio", PVIO));
    let (mut words, mut mounts) = (Vec::from_iter(words), String::new());
    for mount in items(&container["volumeMounts"]) {
        let source = source(items(&pod["volumes"]).find(|it| it["name"] == mount["name"]).unwrap());
        let below = mount["subPathExpr"].as_str().unwrap_or("").replace("$(POD_UID)", "1234");
        match mount["mountPath"].as_str().unwrap() {
            "/run/pvio" => mounts += &format!("mount --bind {source}/{below} /run/pvio; "),
            place => words.iter_mut().for_each(|word| *word = word.replace(place, &source)),
        }
    }
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--pid",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-ec",
        &(mounts + "exec \"$@\""),
        "sh",
    ]);
    Process::start(unshare.args(words).env_remove("XDG_RUNTIME_DIR")).unwrap()
}

fn start_pod(pod: &Value) -> Process {
    for container in items(&pod["initContainers"]) {
        start(pod, container, &container["command"]).finish().unwrap();
    }
    let container = &pod["containers"][0];
    let mut process = start(pod, container, &container["command"]);
    let probe = &container["readinessProbe"]["exec"]["command"];
    until("the pod to be ready", || {
        process.check_alive().unwrap();
        probe.is_null() || start(pod, container, probe).finish().is_ok()
    });
    process
}

fn start_daemon_set(name: &str) -> Process {
    let spec = &object("pvio.yaml", "DaemonSet", name)["spec"];
    assert_eq!(spec["selector"]["matchLabels"], spec["template"]["metadata"]["labels"]);
    assert_eq!(spec["template"]["spec"]["hostNetwork"], true);
    start_pod(&spec["template"]["spec"])
}

fn end(mut container: Process, how: Signal) {
    let first = fs::read_to_string(format!("/proc/{0}/task/{0}/children", container.pid()));
    signal(first.unwrap().trim().parse().unwrap(), how);
    container.wait().unwrap();
}

fn status() -> Status {
    Client::connect(Path::new("/run/pvio/switch.ctl")).unwrap().call(&Request::Status).unwrap()
}

/// The keeper in its own container is that container's first process.
fn await_offered_keeper() {
    until("the switch to take the keeper", || status().keeper_pid == Some(1));
}

fn add_as_multus_does(example: &str, pod: &str) {
    let annotations = &object("example.yaml", "Pod", example)["metadata"]["annotations"];
    let name = annotations["k8s.v1.cni.cncf.io/networks"].as_str().unwrap();
    let definition = object("example.yaml", "NetworkAttachmentDefinition", name);
    let network =
        Network(serde_json::from_str(definition["spec"]["config"].as_str().unwrap()).unwrap());
    let args = format!("IgnoreUnknown=true;K8S_POD_NAME={pod};K8S_POD_UID=1234");
    network.call("ADD", pod).env("CNI_IFNAME", "net1").env("CNI_ARGS", &args).succeeds();
}

#[test]
fn the_manifests_commands_give_pods_a_network_that_outlasts_either_of_its_containers() {
    with_plugins(|| {
        fs::remove_file("/run/plugins/pvio").unwrap();
        let (mut switch, mut keeper) = (start_daemon_set("pvio"), start_daemon_set("pvio-keeper"));
        let [blue, ..] = ["blue", "red", "counter"].map(Container::add);
        [("web", "blue"), ("web", "red"), ("counter", "counter")]
            .into_iter()
            .for_each(|(example, pod)| add_as_multus_does(example, pod));
        let _counter = start_pod(&object("example.yaml", "Pod", "counter")["spec"]);
        until("the counter to have its port", || {
            status().ports.iter().all(|it| it.link == Link::Up)
        });

        let image = read("Containerfile");
        let stop = image.lines().find_map(|line| line.strip_prefix("STOPSIGNAL ")).unwrap();
        for how in [stop.parse().unwrap(), Signal::SIGKILL] {
            await_offered_keeper();
            end(switch, how);
            switch = start_daemon_set("pvio");
            blue.ping(3);
            end(keeper, Signal::SIGKILL);
            until("the switch to miss its keeper", || status().keepers_lost == 1);
            keeper = start_daemon_set("pvio-keeper");
        }
        let ports = status().ports;
        assert!(ports.len() == 3 && ports.iter().all(|it| it.link == Link::Up), "{ports:?}");
        assert!(ports.iter().all(|it| it.counters.rx_frames > 0), "{ports:?}");
    });
}
