// SPDX-License-Identifier: MIT
//! Finding opcodes in a file, and telling real instructions from bytes inside others.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, Instruction, Mnemonic, Register};
use pvio_core::{Build, Opcode};
use serde::Serialize;

use crate::program::{Program, Section};
use crate::unpack::{self, ELF};

/// What a match is part of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// It is that instruction.
    Instruction,
    /// It lies inside another, or across two.
    Hidden,
    /// It can be run, but is in no section of code.
    Data,
}

/// `docs/gates.md` explains each field.
#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct Match {
    pub offset: usize,
    pub address: u64,
    pub opcode: &'static str,
    pub kind: Kind,
    pub section: Option<String>,
    pub symbol: Option<String>,
    pub symbol_offset: Option<usize>,
    pub instruction: Option<String>,
    pub instruction_offset: Option<usize>,
}

/// One file's matches, by offset.
#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct Scanned {
    pub path: String,
    /// Offsets are then in the file as it is unpacked.
    pub compressed: bool,
    pub scanned_bytes: usize,
    pub matches: Vec<Match>,
}

fn is_the_instruction(opcode: Opcode, instruction: &Instruction, before: &[u8]) -> bool {
    let moves_to = |register| instruction.op0_register() == register;
    let only_prefixes = !before.contains(&0x0f);
    only_prefixes
        && match opcode {
            Opcode::MovToCr3 => moves_to(Register::CR3),
            Opcode::MovToCr4 => moves_to(Register::CR4),
            Opcode::Lgdt => instruction.mnemonic() == Mnemonic::Lgdt,
            Opcode::Vmfunc => instruction.mnemonic() == Mnemonic::Vmfunc,
        }
}

/// Disassembles as objdump does: straight on, and anew from each symbol.
struct Disassembly<'a> {
    bytes: &'a [u8],
    bitness: u32,
    /// Where the last match's instruction starts.
    reached: usize,
    formatter: GasFormatter,
}

impl Disassembly<'_> {
    fn explain(&mut self, found: &mut Match, opcode: Opcode, section: &Section) {
        let (area, offset) = (&section.area, found.offset);
        let before =
            &section.symbols[..section.symbols.partition_point(|it| it.bytes.start <= offset)];
        let from = before.last().map_or(area.bytes.start, |it| it.bytes.start).max(self.reached);
        let address = area.address.wrapping_add((from - area.bytes.start) as u64);
        let code = &self.bytes[from..area.bytes.end];
        let mut decoder = Decoder::with_ip(self.bitness, code, address, DecoderOptions::NONE);
        let mut instruction = Instruction::default();
        while from + decoder.position() <= offset {
            self.reached = from + decoder.position();
            decoder.decode_out(&mut instruction);
            if instruction.is_invalid() {
                // The decoder takes more bytes than that, which could hide a real instruction.
                let _ = decoder.set_position(self.reached - from + 1);
                decoder.set_ip(instruction.ip().wrapping_add(1));
            }
        }

        let real = is_the_instruction(opcode, &instruction, &self.bytes[self.reached..offset]);
        let symbol = before.last().filter(|it| it.bytes.contains(&offset));
        found.kind = if real { Kind::Instruction } else { Kind::Hidden };
        found.section.clone_from(&section.name);
        found.symbol = symbol.map(|it| it.name.clone());
        found.symbol_offset = symbol.map(|it| offset - it.bytes.start);
        found.instruction_offset = Some(self.reached);
        self.formatter.format(&instruction, found.instruction.insert(String::new()));
    }
}

fn find(bytes: &[u8], program: &Program, opcodes: &[Opcode]) -> Vec<Match> {
    let mut places = Vec::new();
    for (area, &opcode) in
        program.executable.iter().flat_map(|it| std::iter::repeat(it).zip(opcodes))
    {
        let found = opcode.find_in(&bytes[area.bytes.clone()], Build::Best);
        places.extend(
            found.map(|at| (area.bytes.start + at, area.address.wrapping_add(at as u64), opcode)),
        );
    }
    places.sort();
    places.dedup_by_key(|it| it.0);

    let mut disassembly =
        Disassembly { bytes, bitness: program.bitness, reached: 0, formatter: GasFormatter::new() };
    let describe = |(offset, address, opcode): (usize, u64, Opcode)| {
        let mut found = Match {
            offset,
            address,
            opcode: opcode.name(),
            kind: Kind::Data,
            section: None,
            symbol: None,
            symbol_offset: None,
            instruction: None,
            instruction_offset: None,
        };
        let before = program.sections.partition_point(|it| it.area.bytes.start <= offset);
        let mut sections = program.sections[..before].iter().rev();
        if let Some(section) = sections.find(|it| it.area.bytes.contains(&offset)) {
            disassembly.explain(&mut found, opcode, section);
        }
        found
    };
    places.into_iter().map(describe).collect()
}

fn scan_file(path: &Path, opcodes: &[Opcode], raw: bool) -> Result<Scanned> {
    let bytes = unpack::read(path)?;
    let unpacked = if raw || bytes.starts_with(ELF) { None } else { unpack::unpack(&bytes)? };
    let (compressed, bytes) = (unpacked.is_some(), unpacked.unwrap_or(bytes));
    ensure!(raw || bytes.starts_with(ELF), "it is no ELF file or kernel; --raw scans any file");
    let program = if raw { Program::raw(bytes.len()) } else { Program::elf(&bytes)? };
    Ok(Scanned {
        path: path.to_string_lossy().into(),
        compressed,
        scanned_bytes: program.executable.iter().map(|it| it.bytes.len()).sum(),
        matches: find(&bytes, &program, opcodes),
    })
}

/// Scans what can be run of a program, kernel or module; or, with `raw`, every byte of any file.
pub fn scan(path: &Path, opcodes: &[Opcode], raw: bool) -> Result<Scanned> {
    scan_file(path, opcodes, raw).with_context(|| format!("cannot scan {path:?}"))
}
