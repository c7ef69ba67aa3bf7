// SPDX-License-Identifier: MIT
//! The port that a configuration describes.

use std::path::Path;

use pvio_control::{Mac, OPTIONS, Pod, PortOption, PortSpec, check_interface_name};
use pvio_switch::{Kind, check_port, find_option, kind_named};
use serde_json::Value;

use crate::attachment::{Attachment, argument};
use crate::config::{Config, is_same_key};
use crate::error::{Code, Result};

/// The specification's keys and ours. Any other must be a port option, since a misspelt `vlan`
/// would put the pod among strangers.
const OTHER_KEYS: &[&str] = &[
    "args",
    "capabilities",
    "cniVersion",
    "cniVersions",
    "dir",
    "disableCheck",
    "disableGC",
    "dns",
    "ipam",
    "kind",
    "loadOnlyInlinedPlugins",
    "name",
    "prevResult",
    "runtimeConfig",
    "type",
];

/// A value as it is written on the command line.
fn text(value: &Value) -> std::result::Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Bool(is_on) => Ok(is_on.to_string()),
        // As a float, 1e9 and 10.0 print as whole numbers.
        Value::Number(number) => Ok(number.as_f64().unwrap_or_default().to_string()),
        _ => Err("write a word, a number, true or false".to_owned()),
    }
}

fn set(spec: &mut PortSpec, option: &PortOption, value: &Value) -> std::result::Result<(), String> {
    let items = match value {
        // For a list of addresses, that would allow them all.
        Value::Array(items) if items.is_empty() => {
            return Err("fill it, or leave it out".to_owned());
        }
        Value::Array(items) => &items[..],
        _ => std::slice::from_ref(value),
    };
    for item in items {
        let item = text(item)?;
        if option.value == "FILE" && !Path::new(&item).is_absolute() {
            return Err("give an absolute path".to_owned());
        }
        option.add(spec, &item)?;
    }
    Ok(())
}

fn takes(kind: &Kind, option: &str) -> bool {
    find_option(kind, option).is_ok()
}

/// The kind and the options, which are the same for each pod of the network.
pub fn template(config: &Config) -> Result<(&'static Kind, PortSpec)> {
    let kind = kind_named(config.get("kind")?.unwrap_or("tap"));
    let kind = kind.map_err(|why| Code::Config.because(why))?;
    if !takes(kind, "netns") && !takes(kind, "path") {
        return Err(Code::Config.because(format!(
            "a pod cannot have a port of kind {}; use tap, or a kind with a socket, such as app or vhost-user",
            kind.name
        )));
    }
    let mut spec = PortSpec::new(kind.name, "pod");
    for (key, value) in &config.keys {
        let is = |name: &str| is_same_key(key, name);
        // A template's unset value must not put the pod among strangers either.
        if value.is_null()
            && !["vlan", "trunk", "allow", "allow-ip", "isolated"].into_iter().any(is)
        {
            continue;
        }
        let mistake = |code: Code, why: &str| code.because(format!("{key:?}: {value}: {why}"));
        if OTHER_KEYS.iter().copied().any(is) || key.starts_with("cni.dev/") {
            continue;
        }
        let option = match OPTIONS.iter().find(|option| is(option.name)) {
            None if is("ipMasq") && value == false => continue,
            None if is("ipMasq") => {
                Err("the switch does no NAT; leave that to a router on it".into())
            }
            _ if is("netns") || is("ifname") => Err("the runtime sets that; leave it out".into()),
            known => find_option(kind, known.map_or(key, |option| option.name)),
        };
        let option = option.map_err(|why| mistake(Code::UnsupportedField, &why))?;
        set(&mut spec, option, value).map_err(|why| mistake(Code::Config, &why))?;
    }
    check_port(&spec).map_err(|why| Code::Config.because(why))?;
    Ok((kind, spec))
}

/// The Ethernet address that the runtime wants for this pod, in any of CNI's three conventions.
fn requested_address(config: &Config) -> Result<Option<Mac>> {
    let part = |key| config.get::<Value>(key).map(Option::unwrap_or_default);
    let places = [
        ("runtimeConfig", Code::Config, part("runtimeConfig")?.get("mac").cloned()),
        ("args", Code::Config, part("args")?.pointer("/cni/mac").cloned()),
        ("CNI_ARGS", Code::Environment, argument("MAC").map(Value::String)),
    ];
    for (place, code, value) in places {
        if let Some(value) = value.filter(|value| !value.is_null() && value != "") {
            let mac = text(&value).and_then(|text| text.parse::<Mac>()?.as_source());
            return mac.map(Some).map_err(|why| code.because(format!("the mac in {place}: {why}")));
        }
    }
    Ok(None)
}

/// The pod's port, and the Ethernet address for its program if it has a socket.
pub fn port(config: &Config, attachment: &Attachment, pod: Pod) -> Result<(PortSpec, Mac)> {
    check_interface_name(&pod.ifname)
        .map_err(|why| Code::Environment.because(format!("CNI_IFNAME: {why}")))?;
    let (kind, mut spec) = template(config)?;
    spec.name = attachment.port.clone();
    spec.ifname = takes(kind, "netns").then(|| pod.ifname.clone());
    spec.mac = requested_address(config)?.or(spec.mac);
    spec.pod = Some(pod);
    spec.check_combination().map_err(|why| Code::Config.because(why))?;
    let address = spec.address().unwrap_or(Mac::of_name(&spec.name));
    spec.mac.take_if(|_| !takes(kind, "mac"));
    Ok((spec, address))
}
