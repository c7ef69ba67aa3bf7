// SPDX-License-Identifier: MIT
//! What a port option is, and the macro that turns the declarations in `options.rs` into the fields
//! of [`PortSpec`] and the table [`OPTIONS`].

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::tenant::{ALL_VLANS, ALLOW_MAX};
use crate::{FileMode, Gate, Mac, OPTIONS, Owner, PortSpec, Prefix, ZeroCopy};

/// Which ports take an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every port.
    AllKinds,
    /// Ports of the kinds that name the option.
    SomeKinds,
    /// Every port. The option is one of the rules that keep tenants apart.
    Rule,
}

/// What changing an option does to a port that is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It changes under traffic.
    Live,
    /// The port is closed and opened again, which disconnects its program, guest or container.
    Reopen,
}

/// One `key=value` option of a port.
pub struct PortOption {
    /// The key, in small letters and with `-`.
    pub name: &'static str,
    /// What stands for the value in help texts. `FILE` marks a path.
    pub value: &'static str,
    /// One line for `--help`.
    pub help: &'static str,
    /// Which ports take it.
    pub scope: Scope,
    /// What changing it does.
    pub effect: Effect,
    /// Whether it holds several items, which are joined by `+`.
    pub is_list: bool,
    pub(crate) insert: fn(&mut PortSpec, &str) -> Result<(), String>,
    pub(crate) reset: fn(&mut PortSpec),
    pub(crate) items: fn(&PortSpec) -> Vec<String>,
}

/// A key in its one spelling: small letters, with `-` for `_`.
pub fn plain_key(key: &str) -> String {
    key.trim().to_ascii_lowercase().replace('_', "-")
}

impl PortOption {
    /// Finds an option by its key, in any spelling.
    pub fn named(key: &str) -> Option<&'static Self> {
        let key = plain_key(key);
        OPTIONS.iter().find(|option| option.name == key)
    }

    /// Parses a value into `spec`. A list grows. Any other option may be given only once.
    pub fn add(&self, spec: &mut PortSpec, value: &str) -> Result<(), String> {
        let before = if self.is_list { (self.items)(spec).len() } else { 0 };
        let items = value.split(|c| self.is_list && matches!(c, '+' | ','));
        items.zip(before + 1..).try_for_each(|(item, number)| {
            (self.insert)(spec, item.trim()).map_err(|why| match self.is_list {
                true => format!("item {number} of {}: {why}", self.name),
                false => why,
            })
        })
    }

    /// Takes the option away.
    pub fn clear(&self, spec: &mut PortSpec) {
        (self.reset)(spec)
    }

    /// The value as it is written on the command line, if `spec` has the option.
    pub fn text(&self, spec: &PortSpec) -> Option<String> {
        Some((self.items)(spec)).filter(|items| !items.is_empty()).map(|items| items.join("+"))
    }
}

/// A value, or one item of a list, as the option's parser reads it back.
pub(crate) trait Item {
    fn text(&self) -> String;
}

macro_rules! items_by_display {
    ($($type:ty),*) => {
        $(impl Item for $type {
            fn text(&self) -> String {
                self.to_string()
            }
        })*
    };
}

items_by_display!(String, u16, u32, u64, Mac, Prefix, Owner, FileMode, Gate, ZeroCopy);

impl Item for bool {
    fn text(&self) -> String {
        if *self { "on" } else { "off" }.to_owned()
    }
}

impl Item for PathBuf {
    fn text(&self) -> String {
        self.display().to_string()
    }
}

/// A range of VLANs.
impl Item for (u16, u16) {
    fn text(&self) -> String {
        match *self {
            ALL_VLANS => "all".to_owned(),
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        }
    }
}

/// The type of an option's field. Its default means that the option is not set.
pub(crate) trait Field: Default + PartialEq {
    type Item: Item;
    const IS_LIST: bool = true;

    fn insert_item(&mut self, key: &str, item: Self::Item) -> Result<(), String>;
    fn items(&self) -> Vec<String>;

    fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

impl<T: Item + PartialEq> Field for Option<T> {
    type Item = T;
    const IS_LIST: bool = false;

    fn insert_item(&mut self, key: &str, item: T) -> Result<(), String> {
        self.replace(item).map_or(Ok(()), |_| Err(format!("{key} is given twice; keep one")))
    }

    fn items(&self) -> Vec<String> {
        self.iter().map(Item::text).collect()
    }
}

impl<T: Item + Ord> Field for BTreeSet<T> {
    type Item = T;

    fn insert_item(&mut self, _: &str, item: T) -> Result<(), String> {
        self.insert(item);
        Ok(())
    }

    fn items(&self) -> Vec<String> {
        self.iter().map(Item::text).collect()
    }
}

/// A list of addresses, which keeps its order.
impl<T: Item + PartialEq> Field for Vec<T> {
    type Item = T;

    fn insert_item(&mut self, key: &str, address: T) -> Result<(), String> {
        self.extend((!self.contains(&address)).then_some(address));
        if self.len() > ALLOW_MAX {
            let instead = if key == "allow" { "max-addresses" } else { "prefixes" };
            return Err(format!(
                "a port may have {ALLOW_MAX} addresses on its list; for more, use {instead}"
            ));
        }
        Ok(())
    }

    fn items(&self) -> Vec<String> {
        self.iter().map(Item::text).collect()
    }
}

/// See `options.rs` for the form of a declaration.
macro_rules! declare_options {
    (
        port { $($field:ident: $type:ty { $name:literal = $value:literal, $parse:expr, $scope:ident, $effect:ident, $help:literal })* }
        rules { $($rule:ident: $rule_type:ty { $rule_name:literal = $rule_value:literal, $rule_parse:expr, $rule_help:literal })* }
    ) => {
        /// A port as its operator describes it: `KIND:NAME[,key=value]...`.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct PortSpec {
            /// The name of its kind, such as `tap`. The daemon knows which kinds there are.
            pub kind: String,
            /// Its name, which is unique on its switch.
            pub name: String,
            $(
                #[doc = concat!("`", $name, "=`: ", $help)]
                #[serde(default, skip_serializing_if = "Field::is_unset")]
                pub $field: $type,
            )*
            /// Its rules.
            #[serde(default, skip_serializing_if = "Tenant::is_empty")]
            pub tenant: Tenant,
            /// The pod that it is for, if the CNI plugin has asked for it.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub pod: Option<$crate::Pod>,
        }

        /// The options that keep tenants apart. `docs/tenants.md` explains them.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Tenant {
            $(
                #[doc = concat!("`", $rule_name, "=`: ", $rule_help)]
                #[serde(default, skip_serializing_if = "Field::is_unset")]
                pub $rule: $rule_type,
            )*
        }

        /// Every port option.
        pub static OPTIONS: &[PortOption] = &[
            $(declare_options!(@row $field: $type, $name, $value, $parse, $scope, $effect, $help),)*
            $(declare_options!(@row tenant.$rule: $rule_type, $rule_name, $rule_value, $rule_parse, Rule, Live, $rule_help),)*
        ];
    };
    (@row $($path:ident).+: $type:ty, $name:literal, $value:literal, $parse:expr, $scope:ident, $effect:ident, $help:literal) => {
        PortOption {
            name: $name,
            value: $value,
            help: $help,
            scope: Scope::$scope,
            effect: Effect::$effect,
            is_list: <$type as Field>::IS_LIST,
            insert: |spec, text| spec.$($path).+.insert_item($name, $parse($name, text)?),
            reset: |spec| spec.$($path).+ = Default::default(),
            items: |spec| spec.$($path).+.items(),
        }
    };
}

pub(crate) use declare_options;
