// SPDX-License-Identifier: MIT
//! `pvio reload --dry-run`.

use serde_json::json;

use crate::config::{File, app, entry};
use crate::front_end::guest;
use crate::healing::await_link;
use crate::own_host::*;
use crate::rig::*;

#[test]
fn a_dry_run_names_who_would_be_disconnected_changes_nothing_and_agrees_with_the_reload() {
    on_own_host(|| {
        let kept = |[guest, tap, app]: [&str; 3]| {
            entry("vhost-user", "guest", guest)
                + &entry("tap", "web", tap)
                + &entry("app", "a", app)
        };
        let leaving = app("busy", "") + &app("idle", "") + &entry("tap", "old", "");
        let file = File::new(kept([""; 3]) + &leaving);
        let daemon = switch(&file.option());
        let _programs = ["a", "busy"].map(|name| daemon.open(name, Mode::Served));
        let _guest = guest(&daemon, "guest", 0);
        await_link(&daemon, "guest", Link::Up);
        let state = || {
            let sockets = run(&format!("ls -il {}", daemon.dir().display()));
            (daemon.run("port list"), run("ip -details link"), sockets)
        };
        let before = state();

        let coming = app("new", "") + &entry("tap", "db", "");
        file.write(kept(["offload = false", "mtu = 9000", "mode = 660"]) + &coming);
        let plan = json!({"added": ["new", "db"], "changed": ["web", "a"], "replaced": ["guest"],
            "deleted": ["busy", "idle", "old"], "disconnected": ["guest", "busy", "old"],
            "need_restart": []});
        assert_eq!(daemon.json("reload --dry-run"), plan);
        assert_says(&daemon.run("reload --dry-run"), "disconnected guest, busy, old");
        assert_eq!(state(), before);
        assert_eq!(daemon.json("reload"), plan);

        file.write(app("a", "vlan = 0"));
        daemon.refuses("reload --dry-run", "pvio.toml:4: ");
    });
}
