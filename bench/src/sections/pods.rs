// SPDX-License-Identifier: MIT
//! Adding and deleting pods through CNI, beside the `bridge` plugin. Both take their addresses from
//! `host-local`, and are called for one pod after another, as programs.

use std::io::Write;
use std::net::{Ipv4Addr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use pvio_rig::{Daemon, Namespace, await_some};
use serde_json::{Value, json};

use crate::Settings;
use crate::rounds::Bench;
use crate::spread::{NO_TARGET, Spread, at_least};
use crate::who::{BRIDGE, TAP, Who};

/// Where distributions put CNI's own plugins.
const PLUGINS: [&str; 3] = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"];
const PODS: usize = 200;
const MANY_PODS: usize = 1000;

/// A network on a host of its own.
struct Network<'a> {
    settings: &'a Settings,
    plugins: &'a Path,
    program: PathBuf,
    config: String,
}

impl Network<'_> {
    fn call(&self, verb: &str, number: usize, netns: &str) -> Result<Vec<u8>> {
        ensure!(!self.settings.stop.load(Relaxed), "interrupted");
        let mut child = (Command::new(&self.program).stdin(Stdio::piped()).stdout(Stdio::piped()))
            .envs([("CNI_COMMAND", verb), ("CNI_IFNAME", "eth0"), ("CNI_NETNS", netns)])
            .env("CNI_CONTAINERID", format!("{number:064x}"))
            .env("CNI_PATH", self.plugins)
            .spawn()?;
        child.stdin.take().context("no pipe")?.write_all(self.config.as_bytes())?;
        let done = child.wait_with_output()?;
        ensure!(done.status.success(), "{verb}: {}", String::from_utf8_lossy(&done.stdout));
        Ok(done.stdout)
    }

    /// Returns the results, and how many pods a second the call took in each batch of [`PODS`].
    fn call_all(&self, verb: &str, pods: &[String]) -> Result<(Vec<Vec<u8>>, Vec<f64>)> {
        let (mut results, mut rates) = (Vec::new(), Vec::new());
        for batch in pods.chunks(PODS) {
            let start = Instant::now();
            for pod in batch {
                results.push(self.call(verb, results.len(), pod)?);
            }
            rates.push(batch.len() as f64 / start.elapsed().as_secs_f64());
        }
        Ok((results, rates))
    }
}

/// Only pods that have a network count: each must get a datagram from the one before it.
fn check_reachable(pods: &[Namespace], results: &[Vec<u8>]) -> Result<()> {
    let socket = |number: usize| {
        let result: Value = serde_json::from_slice(&results[number])?;
        let address = result["ips"][0]["address"].as_str().and_then(|it| it.split('/').next());
        let address: Ipv4Addr = address.context("a pod has no address")?.parse()?;
        pods[number].enter(|| Ok(UdpSocket::bind((address, 0))?))
    };
    // Linux has one table of neighbours for all namespaces, which holds 1,024 by default.
    for number in (1..pods.len()).step_by(pods.len() / PODS * 2) {
        let (from, to, mut got) = (socket(number - 1)?, socket(number)?, [0; 8]);
        to.set_read_timeout(Some(Duration::from_millis(100)))?;
        await_some("a datagram between two pods", || {
            from.send_to(&number.to_be_bytes(), to.local_addr()?)?;
            Ok(to.recv(&mut got).ok().filter(|_| got == number.to_be_bytes()))
        })?;
    }
    Ok(())
}

/// How many pods there are, and whether their namespaces are mounted, as containerd, CRI-O and podman
/// have them, or are named through `/proc`.
#[derive(Clone, Copy)]
struct Pods {
    count: usize,
    are_mounted: bool,
}

/// Gives this thread mounts of its own, with each pod's namespace in `dir`. Returns their paths.
fn mount_all(pods: &[Namespace], dir: &Path) -> Result<Vec<String>> {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    let mount_one = |(number, pod): (usize, &Namespace)| {
        let path = format!("{}/{number}", dir.display());
        std::fs::write(&path, "")?;
        mount(Some(&pod.path()[..]), &path[..], NONE, MsFlags::MS_BIND, NONE)?;
        Ok(path)
    };
    pods.iter().enumerate().map(mount_one).collect()
}

/// Pods a second: added in all, deleted in all, and added in the last batch.
fn run(settings: &Settings, plugins: &Path, who: Who, how: Pods) -> Result<[f64; 3]> {
    let (host, state) = (Namespace::new()?, tempfile::tempdir()?);
    let pods: Vec<_> = (0..how.count).map(|_| Namespace::new()).collect::<Result<_>>()?;
    let ipam = json!({"type": "host-local", "subnet": "198.18.0.0/16", "dataDir": state.path()});
    let mut config =
        json!({"cniVersion": "1.0.0", "name": "bench", "type": "bridge", "ipam": ipam});
    // As its unit runs it: with a keeper, and with its added ports on the disk.
    let args = [&format!("--state={}/added.json", state.path().display())[..]];
    host.enter(|| {
        let paths = match how.are_mounted {
            true => mount_all(&pods, state.path())?,
            false => pods.iter().map(Namespace::path).collect(),
        };
        let daemon = (who == TAP).then(|| Daemon::start(&settings.program, &args, Some(&host)));
        let (daemon, mut program) = (daemon.transpose()?, plugins.join("bridge"));
        if let Some(daemon) = &daemon {
            (config["type"], config["dir"]) = (json!("pvio"), json!(daemon.dir()));
            program = settings.program.clone();
        }
        let network = Network { settings, plugins, program, config: config.to_string() };
        let (results, added) = network.call_all("ADD", &paths)?;
        check_reachable(&pods, &results)?;
        let (_, deleted) = network.call_all("DEL", &paths)?;
        let in_all =
            |rates: &[f64]| rates.len() as f64 / rates.iter().map(|it| 1.0 / it).sum::<f64>();
        Ok([in_all(&added), in_all(&deleted), added[added.len() - 1]])
    })
}

fn find_plugins() -> Result<&'static Path> {
    Namespace::new()?;
    let has_both = |dir: &&Path| ["bridge", "host-local"].iter().all(|it| dir.join(it).exists());
    let found = PLUGINS.into_iter().map(Path::new).find(has_both);
    found.context("they are missing; install containernetworking-plugins")
}

/// Returns a spread of each of [`run`]'s figures, for pvio and then for the bridge.
fn race(bench: &mut Bench<'_>, pods: Pods) -> Result<Option<Vec<Spread>>> {
    let settings = bench.settings;
    let Some(plugins) = bench.optional("CNI's plugins", find_plugins()) else { return Ok(None) };
    let found = bench.long_rounds(|round| {
        let each = |who| round.run_for_several(|| run(settings, plugins, who, pods)).map(drop);
        [TAP, BRIDGE].into_iter().try_for_each(each)
    });
    found.map(Some)
}

fn compare(bench: &mut Bench<'_>, pods: Pods, works: &[&str]) -> Result<()> {
    let Some(found) = race(bench, pods)? else { return Ok(()) };
    for (figure, work) in works.iter().enumerate() {
        let target = if figure == 1 { NO_TARGET } else { at_least(1.0) };
        let both = [(TAP, &found[figure]), (BRIDGE, &found[3 + figure])];
        bench.compare(work, "pods/s", both, &[(TAP, BRIDGE, target)]);
    }
    Ok(())
}

pub fn few(bench: &mut Bench<'_>) -> Result<()> {
    let pods = Pods { count: PODS, are_mounted: true };
    compare(bench, pods, &["200 pods added", "200 pods deleted"])?;
    compare(bench, Pods { are_mounted: false, ..pods }, &["200 pods added, through /proc"])
}

pub fn many(bench: &mut Bench<'_>) -> Result<()> {
    let pods = Pods { count: MANY_PODS, are_mounted: true };
    compare(bench, pods, &["1,000 pods added", "1,000 pods deleted", "the last 200 added"])
}
