// SPDX-License-Identifier: MIT
//! Whether a gate is safe from this host's CPU vulnerabilities, as Linux lists them.
//!
//! A gate is no VM entry, so it skips what KVM does at one. Where KVM does something there that the
//! gate cannot, no gate is offered. `docs/threats.md` gives the reason for each.

use std::fs;
use std::path::Path;

const LIST: &str = "sys/devices/system/cpu/vulnerabilities";

/// What stands between a vulnerability and a gate.
#[derive(Debug, PartialEq)]
enum Verdict {
    Harmless,
    /// With this boot option, KVM would do nothing about it either.
    NeedsVmEntry(&'static str),
    Unknown,
}

fn judge(name: &str, state: &str) -> Verdict {
    // What follows the first clause is about SMT, except for L1TF.
    let first = state.split(';').next().unwrap_or(state);
    let (option, harmless): (_, &[&str]) = match name {
        _ if state == "Not affected" => return Verdict::Harmless,
        "spectre_v1" | "spectre_v2" | "meltdown" | "itlb_multihit" | "srbds" => {
            return Verdict::Harmless;
        }
        "gather_data_sampling" | "vmscape" | "old_microcode" => return Verdict::Harmless,
        // Otherwise the host's kernel runs without that protection too.
        "spec_store_bypass" if state != "Mitigation: Speculative Store Bypass disabled" => {
            return Verdict::Harmless;
        }
        "spec_store_bypass" => ("spec_store_bypass_disable=prctl", &[]),
        "l1tf" if state.contains("VMX: vulnerable") => return Verdict::Harmless,
        // A hypervisor under this host flushes at each entry, whatever this host's options say.
        "l1tf" if state.contains("VMX: flush not necessary") => return Verdict::Unknown,
        "l1tf" => ("l1tf=off", &[]),
        "mds" => ("mds=off", &[]),
        // `tsx=off` does nothing on a CPU that cannot switch TSX off.
        "tsx_async_abort" => ("tsx_async_abort=off", &["Mitigation: TSX disabled"]),
        "mmio_stale_data" => ("mmio_stale_data=off", &["Unknown: No mitigations"]),
        "reg_file_data_sampling" => ("reg_file_data_sampling=off", &[]),
        "retbleed" => ("retbleed=off", &["Mitigation: Enhanced IBRS"]),
        "indirect_target_selection" => ("indirect_target_selection=off", &[]),
        _ => return Verdict::Unknown,
    };
    // The bare word means that the host's administrator has turned the mitigation off.
    let is_harmless = first == "Vulnerable" || harmless.contains(&first);
    if is_harmless { Verdict::Harmless } else { Verdict::NeedsVmEntry(option) }
}

/// Says why the host whose files are under `root` can offer no gate safely, if that is so.
pub fn why_gates_are_unsafe(root: &Path) -> Option<String> {
    let read = |file: std::io::Result<fs::DirEntry>| {
        let file = file?;
        Ok((file.file_name().to_string_lossy().into_owned(), fs::read_to_string(file.path())?))
    };
    let listed: std::io::Result<Vec<_>> =
        root.join(LIST).read_dir().and_then(|files| files.map(read).collect());
    let Some(mut listed) = listed.ok().filter(|listed| !listed.is_empty()) else {
        return Some(format!("/{LIST} cannot be read, so a gate may be unsafe; mount sysfs"));
    };
    listed.sort();
    let (mut names, mut options) = (Vec::new(), Vec::new());
    for (name, state) in &listed {
        match judge(name, state.trim()) {
            Verdict::Harmless => continue,
            Verdict::NeedsVmEntry(option) => options.push(option),
            Verdict::Unknown => {
                return Some(format!(
                    "this host's CPU has the vulnerability {name}, from which gates are not known to be safe; leave gate= out"
                ));
            }
        }
        names.push(name.as_str());
    }
    (!names.is_empty()).then(|| {
        format!(
            "this host's CPU has {}, against which Linux protects a VM's entry or exit and a gate cannot; leave gate= out, or, if all guests trust each other, boot the host with {}",
            names.join(", "),
            options.join(" ")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn why(list: &[(&str, &str)]) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join(LIST)).unwrap();
        for (name, state) in list {
            fs::write(root.path().join(LIST).join(name), format!("{state}\n")).unwrap();
        }
        why_gates_are_unsafe(root.path())
    }

    #[test]
    fn a_current_xeon_may_have_gates_and_so_may_a_host_that_mitigates_nothing() {
        let xeon = [
            ("mds", "Not affected"),
            ("spec_store_bypass", "Mitigation: Speculative Store Bypass disabled via prctl"),
            ("spectre_v1", "Mitigation: usercopy/swapgs barriers and __user pointer sanitization"),
            ("spectre_v2", "Mitigation: Enhanced / Automatic IBRS; IBPB: conditional"),
            ("tsx_async_abort", "Mitigation: TSX disabled"),
            ("one_to_come", "Not affected"),
        ];
        let unmitigated = [
            ("l1tf", "Mitigation: PTE Inversion; VMX: vulnerable, SMT disabled"),
            ("mds", "Vulnerable; SMT vulnerable"),
        ];
        assert_eq!([why(&xeon), why(&unmitigated)], [None, None]);
    }

    #[test]
    fn whatever_kvm_mitigates_at_an_entry_is_named_and_so_is_anything_new() {
        for (name, state) in [
            ("l1tf", "Mitigation: PTE Inversion"),
            ("l1tf", "Mitigation: PTE Inversion; VMX: conditional cache flushes, SMT vulnerable"),
            ("l1tf", "Mitigation: PTE Inversion; VMX: flush not necessary, SMT disabled"),
            ("mds", "Mitigation: Clear CPU buffers; SMT vulnerable"),
            ("mds", "Vulnerable: Clear CPU buffers attempted, no microcode; SMT disabled"),
            ("tsx_async_abort", "Mitigation: Clear CPU buffers; SMT disabled"),
            ("mmio_stale_data", "Mitigation: Clear CPU buffers; SMT vulnerable"),
            ("reg_file_data_sampling", "Mitigation: Clear Register File"),
            ("retbleed", "Mitigation: IBRS"),
            ("indirect_target_selection", "Mitigation: Vulnerable, KVM: Not affected"),
            ("spec_store_bypass", "Mitigation: Speculative Store Bypass disabled"),
            ("one_to_come", "Vulnerable"),
        ] {
            assert!(why(&[(name, state)]).is_some_and(|why| why.contains(name)), "{name}: {state}");
        }
        assert!(why(&[]).unwrap().contains("cannot be read"));
    }
}
