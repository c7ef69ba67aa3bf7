// SPDX-License-Identifier: MIT
//! What can be said of a port's description without knowing its kind.

use std::path::PathBuf;

use crate::option_list::{DESCRIPTION, quoted};
use crate::{Dir, Mac, OPTIONS, Pod, PortOption, PortSpec, Scope};

/// How `mirror=all` is stored.
pub(crate) const ALL_PORTS: &str = "all";

impl PortSpec {
    /// A port with no options.
    pub fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.to_owned(), name: name.to_owned(), ..Self::default() }
    }

    /// The address for its interface or guest, if its options leave that no choice.
    pub fn address(&self) -> Option<Mac> {
        self.mac.or(self.tenant.allow.first().copied())
    }

    /// The name of its network interface, if its kind has one.
    pub fn interface(&self) -> &str {
        self.ifname.as_deref().unwrap_or(&self.name)
    }

    /// Where its socket is, if its kind has one.
    pub fn socket_path(&self, dir: &Dir) -> PathBuf {
        let of_pod = || self.pod.as_ref().map(|pod| pod.socket(dir));
        self.path.clone().or_else(of_pod).unwrap_or_else(|| dir.port(&self.name))
    }

    /// Whether it reaches its namespace through a process. Another process may have that ID later.
    pub fn names_a_process(&self) -> bool {
        self.netns.as_ref().is_some_and(|netns| netns.starts_with("/proc/"))
    }

    /// Whether it gets copies of other ports' frames, in place of a part in the switch.
    pub fn is_mirror(&self) -> bool {
        !self.mirror.is_empty() || !self.mirror_vlan.is_empty()
    }

    /// The ports that its `mirror=` names, which `all` does not.
    pub fn mirrored_ports(&self) -> impl Iterator<Item = &str> {
        self.mirror.iter().map(String::as_str).filter(|&name| name != ALL_PORTS)
    }

    /// Whether a mirror has no list that narrows its copies to some ports.
    pub fn mirrors_all_ports(&self) -> bool {
        self.mirror.is_empty() || self.mirror.contains(ALL_PORTS)
    }

    /// The options that it has, each with its value as on the command line.
    pub fn options(&self) -> impl Iterator<Item = (&'static PortOption, String)> {
        OPTIONS.iter().filter_map(|option| Some((option, option.text(self)?)))
    }

    /// The options whose values differ in `other`.
    pub fn differences(&self, other: &Self) -> impl Iterator<Item = &'static PortOption> {
        OPTIONS.iter().filter(|option| option.text(self) != option.text(other))
    }

    fn text_of(&self, is_wanted: fn(&PortOption) -> bool) -> String {
        let wanted = self.options().filter(|(option, _)| is_wanted(option));
        let written = wanted.map(|(option, value)| match option.name {
            DESCRIPTION => format!("{DESCRIPTION}={}", quoted(&value)),
            key => format!("{key}={value}"),
        });
        Vec::from_iter(written).join(",")
    }

    /// All its options, as on the command line.
    pub fn options_text(&self) -> String {
        self.text_of(|_| true)
    }

    /// Only its rules, as on the command line.
    pub fn rules_text(&self) -> String {
        self.text_of(|option| option.scope == Scope::Rule)
    }

    /// Runs each option's parser again, for a description that came as JSON.
    pub fn check_values(&self) -> Result<(), String> {
        let mut parsed = Self::default();
        self.options().try_for_each(|(option, value)| option.add(&mut parsed, &value))?;
        self.pod.iter().try_for_each(Pod::check)?;
        if self.pod.is_some() && self.netns.is_some() {
            Err("a pod's port stays in its pod's namespace, so leave out netns".to_owned())
        } else if self.path.as_ref().is_some_and(|path| !path.is_absolute()) {
            Err("path must be absolute".to_owned())
        } else if self.secret_file.as_ref().is_some_and(|path| !path.is_absolute()) {
            Err("secret-file must be absolute".to_owned())
        } else if self.netns != parsed.netns {
            Err("netns must be a name, or a plain absolute path such as /proc/PID/ns/net"
                .to_owned())
        } else {
            Ok(())
        }
    }

    /// Checks that its options make sense together.
    pub fn check_combination(&self) -> Result<(), String> {
        if self.listen == Some(false) && (self.owner.is_some() || self.mode.is_some()) {
            Err("with listen=off the other side makes the socket, so leave out owner and mode"
                .to_owned())
        } else if self.direct == Some(true) && !self.tenant.is_free() {
            Err("no rule can hold for a direct program; leave out direct=on, or the rules"
                .to_owned())
        } else if let Some(mac) = self.mac
            && !(self.tenant.allow.is_empty() || self.tenant.allow.contains(&mac))
        {
            Err(format!("the port could send nothing from its mac; add {mac} to allow"))
        } else if self.mirrored_ports().any(|name| name == self.name) {
            Err(format!("port {} cannot be a mirror of itself; name other ports", self.name))
        } else if self.is_mirror() && self.tenant.is_isolated() {
            Err("a mirror sends nothing, and would miss isolated ports' frames; leave out isolated"
                .to_owned())
        } else if self.is_mirror() && self.peer.is_some() {
            Err("a mirror sends nothing, or its copies could loop; leave out peer".to_owned())
        } else if self.peer.as_ref() == Some(&self.name) {
            Err(format!("port {} cannot be its own peer; name another port", self.name))
        } else {
            Ok(())
        }
    }
}
