// SPDX-License-Identifier: MIT
//! `pvio keygen`, `pvio sign` and `pvio verify`, and the bodies that a switch trusts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use pvio_core::abi::HOST_KEYS;
use pvio_dbos::{Description, Image, PrivateKey, PublicKey};
use serde::Serialize;

use crate::output::Format;

#[derive(clap::Args)]
pub struct Keygen {
    /// Writes NAME.key and NAME.pub
    #[arg(default_value = "pvio")]
    name: PathBuf,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Sign {
    /// Where to write this release's body, signed
    #[arg(default_value = "pvio.body")]
    file: PathBuf,
    /// The private key
    #[arg(long, value_name = "FILE", default_value = "pvio.key")]
    key: PathBuf,
    /// Your number for this body, so that a switch can refuse older ones
    #[arg(long, value_name = "N", default_value_t = 1)]
    body_version: u32,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Verify {
    /// A signed body
    #[arg(default_value = "pvio.body")]
    file: PathBuf,
    /// A public key; may be repeated
    #[arg(long, value_name = "FILE", default_value = "pvio.pub")]
    key: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
}

// The one that an option needs may be in the configuration file.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("has_body").args(["gate_body", "config"]).multiple(true))]
#[command(group = clap::ArgGroup::new("has_key").args(["gate_key", "config"]).multiple(true))]
pub struct Trust {
    /// A public key whose bodies guests may run; may be repeated [default: one made for this run]
    #[arg(long, value_name = "FILE", requires = "has_body")]
    gate_key: Vec<PathBuf>,
    /// The signed body to offer to guests
    #[arg(long, value_name = "FILE", requires = "has_key")]
    gate_body: Option<PathBuf>,
    /// Refuse bodies with a lower version
    #[arg(long, value_name = "N", default_value_t = 0)]
    gate_lowest_version: u32,
}

#[derive(Serialize)]
struct Made {
    private_key: String,
    public_key: String,
    key: String,
}

pub fn keygen(args: Keygen) -> Result<()> {
    let has_ending =
        matches!(args.name.extension().and_then(|it| it.to_str()), Some("key" | "pub"));
    let name = if has_ending { args.name.with_extension("") } else { args.name };
    let [private, public] = [".key", ".pub"].map(|ending| {
        let mut path = name.clone().into_os_string();
        path.push(ending);
        PathBuf::from(path)
    });
    let key = PrivateKey::generate();
    key.write_pair(&private, &public)?;
    let [private_key, public_key] = [private, public].map(|it| it.to_string_lossy().into());
    args.format.report(&Made { private_key, public_key, key: key.public().fingerprint() }, |it| {
        format!(
            "Made key {}. Keep {:?} secret, and give {:?} to hosts.",
            it.key, it.private_key, it.public_key
        )
    })
}

fn describe(file: &Path, body: &Description) -> String {
    let release = if body.fits_this_release { "this" } else { "another" };
    format!(
        "{file:?} is signed by key {}: version {}, {} bytes of code, for {release} release of the switch.",
        body.key, body.version, body.code_bytes
    )
}

pub fn sign(args: Sign) -> Result<()> {
    let (key, file) = (PrivateKey::read(&args.key)?, &args.file);
    let holds_something = file.metadata().is_ok_and(|it| it.len() > 0);
    ensure!(
        !holds_something || Image::read(file).is_ok(),
        "{file:?} exists and is no body, so it is not overwritten; choose another name"
    );
    let image = Image::built_in(args.body_version).signed(&key);
    let description = image.verify(&[key.public()])?;
    std::fs::write(file, image.into_bytes()).with_context(|| format!("cannot write {file:?}"))?;
    args.format.report(&description, |it| describe(file, it))
}

fn read_keys(paths: &[PathBuf]) -> Result<Vec<PublicKey>> {
    paths.iter().map(|path| PublicKey::read(path)).collect()
}

pub fn verify(args: Verify) -> Result<()> {
    let (image, keys) = (Image::read(&args.file)?, read_keys(&args.key)?);
    let description = image.verify(&keys).with_context(|| format!("{:?}", args.file))?;
    args.format.report(&description, |it| describe(&args.file, it))
}

pub const HALF_A_TRUST: &str = "give both --gate-key and --gate-body, or neither";

impl Trust {
    fn keys(&self) -> Result<Vec<PublicKey>> {
        ensure!(self.gate_key.len() <= HOST_KEYS, "give --gate-key at most {HOST_KEYS} times");
        read_keys(&self.gate_key)
    }

    /// `None` for a body of another release. That is no error, so an upgrade leaves guests served.
    fn body(&self, path: &Path, keys: &[PublicKey]) -> Result<Option<Image>> {
        let (image, lowest) = (Image::read(path)?, self.gate_lowest_version);
        let description = image.verify(keys).with_context(|| format!("{path:?}"))?;
        let version = description.version;
        ensure!(
            version >= lowest,
            "{path:?} has version {version}; sign it with --body-version {lowest}"
        );
        Ok(description.fits_this_release.then_some(image))
    }

    /// An error goes through `blame`, with the name of the option at fault.
    pub fn load(&self, blame: impl Fn(&str, Error) -> Error) -> Result<pvio_switch::Trust> {
        let is_whole = self.gate_key.is_empty() == self.gate_body.is_none();
        ensure!(is_whole, HALF_A_TRUST);
        let lowest_version = self.gate_lowest_version;
        let (keys, image) = if let Some(path) = &self.gate_body {
            let keys = self.keys().map_err(|error| blame("gate-key", error))?;
            let image = self.body(path, &keys).map_err(|error| blame("gate-body", error))?;
            (keys, image)
        } else {
            let key = PrivateKey::generate();
            (vec![key.public()], Some(Image::built_in(lowest_version).signed(&key)))
        };
        let keys = keys.iter().map(PublicKey::point).collect();
        Ok(pvio_switch::Trust {
            keys,
            lowest_version,
            body: image.map(|it| it.into_bytes().into()),
        })
    }
}
