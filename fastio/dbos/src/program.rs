// SPDX-License-Identifier: MIT
//! Which bytes of an ELF file can be run, and what they are called.

use std::ops::Range;

use anyhow::{Result, anyhow, bail, ensure};
use object::{
    Architecture, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, SectionKind,
    SymbolKind,
};

/// Bytes of the file, and the address of the first.
#[derive(Clone)]
pub struct Area {
    pub bytes: Range<usize>,
    pub address: u64,
}

/// An area that holds instructions.
pub struct Section {
    pub area: Area,
    pub name: Option<String>,
    /// By where in the file they start.
    pub symbols: Vec<Symbol>,
}

pub struct Symbol {
    pub bytes: Range<usize>,
    pub name: String,
}

pub struct Program {
    pub bitness: u32,
    pub executable: Vec<Area>,
    pub sections: Vec<Section>,
}

impl Program {
    /// All of the bytes, as instructions from address 0.
    pub fn raw(size: usize) -> Self {
        Self::of_areas(64, vec![Area { bytes: 0..size, address: 0 }])
    }

    fn of_areas(bitness: u32, executable: Vec<Area>) -> Self {
        let section = |area: &Area| Section { area: area.clone(), name: None, symbols: Vec::new() };
        Self { bitness, sections: executable.iter().map(section).collect(), executable }
    }

    pub fn elf(bytes: &[u8]) -> Result<Self> {
        let damaged =
            |why: &str| anyhow!("it is cut off or damaged ({why}); --raw scans it anyway");
        let file = object::File::parse(bytes).map_err(|error| damaged(&error.to_string()))?;
        let bitness = match file.architecture() {
            Architecture::X86_64 | Architecture::X86_64_X32 => 64,
            Architecture::I386 => 32,
            other => bail!("it is for {other:?}, not for x86; --raw scans it anyway"),
        };
        let area = |(start, size): (u64, u64), address| {
            let end = start.checked_add(size).filter(|&end| end <= bytes.len() as u64);
            ensure!(end.is_some(), damaged("its code goes on past its end"));
            Ok(Area { bytes: start as usize..(start + size) as usize, address })
        };

        let mut sections = Vec::new();
        for section in file.sections().filter(|it| it.kind() == SectionKind::Text) {
            let Some(range) = section.file_range() else { continue };
            let (area, name) = (area(range, section.address())?, section.name().ok());
            sections.push((
                section.index(),
                Section { area, name: name.map(Into::into), symbols: Vec::new() },
            ));
        }
        for symbol in file.symbols().chain(file.dynamic_symbols()) {
            let place =
                symbol.section_index().map(|it| sections.binary_search_by_key(&it.0, |it| it.0.0));
            let (Some(Ok(place)), Ok(name)) = (place, symbol.name()) else { continue };
            let Section { area, symbols, .. } = &mut sections[place].1;
            let within = symbol.address().wrapping_sub(area.address) as usize;
            if within < area.bytes.len() && !name.is_empty() && symbol.kind() != SymbolKind::Section
            {
                // A label has no size, and goes on to the next.
                let size = if symbol.size() == 0 { usize::MAX } else { symbol.size() as usize };
                let start = area.bytes.start + within;
                symbols
                    .push(Symbol { bytes: start..start.saturating_add(size), name: name.into() });
            }
        }
        let mut sections: Vec<Section> = sections.into_iter().map(|it| it.1).collect();
        sections.iter_mut().for_each(|it| it.symbols.sort_by_key(|it| it.bytes.start));
        sections.sort_by_key(|it| it.area.bytes.start);

        let executable: Vec<Area> = if file.kind() == ObjectKind::Relocatable {
            sections.iter().map(|it| it.area.clone()).collect()
        } else {
            let segments = file.segments().filter(|it| it.permissions().executable());
            segments.map(|it| area(it.file_range(), it.address())).collect::<Result<_>>()?
        };
        Ok(if sections.is_empty() {
            Self::of_areas(bitness, executable)
        } else {
            Self { bitness, executable, sections }
        })
    }
}
