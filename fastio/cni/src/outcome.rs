// SPDX-License-Identifier: MIT
//! What the specification calls a result. Keys that we do not know pass through.

use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use pvio_switch::ip;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::version::Version;

type Keys = Map<String, Value>;

/// Go writes an empty list as null.
fn or_empty<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    #[serde(deserialize_with = "or_empty")]
    pub interfaces: Vec<Interface>,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    pub ips: Vec<Address>,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
    #[serde(deserialize_with = "or_empty")]
    pub dns: Keys,
    #[serde(flatten)]
    rest: Keys,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub socket_path: Option<PathBuf>,
    #[serde(flatten)]
    pub rest: Keys,
}

#[derive(Serialize, Deserialize)]
pub struct Address {
    pub address: IpNet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<IpAddr>,
    /// Its place in the list of interfaces. Old plugins write -1 for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<i64>,
    #[serde(flatten)]
    rest: Keys,
}

#[derive(Serialize, Deserialize)]
pub struct Route {
    pub dst: IpNet,
    #[serde(flatten)]
    rest: Keys,
}

/// The keys of a route that say how to make it.
#[derive(Deserialize)]
struct RouteDetails {
    gw: Option<IpAddr>,
    #[serde(default, deserialize_with = "or_empty")]
    gws: Vec<IpAddr>,
    mtu: Option<u32>,
    advmss: Option<u32>,
    priority: Option<u32>,
    table: Option<u32>,
    scope: Option<u8>,
}

impl Route {
    /// One that names no gateway takes that of the first address in its family, unless its scope
    /// says that it needs none.
    pub fn for_kernel(&self, addresses: &[Address]) -> serde_json::Result<ip::Route> {
        let RouteDetails { gw, gws, mtu, advmss, priority, table, scope } =
            RouteDetails::deserialize(&self.rest)?;
        let usual = (addresses.iter().filter_map(|address| address.gateway))
            .find(|gateway| gateway.is_ipv4() == self.dst.addr().is_ipv4())
            .filter(|_| scope.is_none_or(|scope| scope < nix::libc::RT_SCOPE_LINK));
        let gateways = if gws.is_empty() { Vec::from_iter(gw.or(usual)) } else { gws };
        Ok(ip::Route { destination: self.dst, gateways, mtu, advmss, priority, table, scope })
    }
}

impl Outcome {
    pub fn into_json(mut self, version: Version) -> Value {
        for Address { address, rest, .. } in &mut self.ips {
            if version < Version::V1_0 {
                rest.insert(
                    "version".into(),
                    json!(if address.addr().is_ipv4() { "4" } else { "6" }),
                );
            }
        }
        self.rest.insert("cniVersion".into(), json!(version));
        json!(self)
    }
}
