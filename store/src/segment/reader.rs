//! Reads the runs of a segment. Every read, merge and check gets its events from here.

use hexwake_batch::{Block, Projection};

use super::index::Window;
use super::{Filter, Index};
use crate::Result;
use crate::format::block::Wanted;
use crate::format::column::Reader;
use crate::format::segment::columns::Columns;
use crate::format::segment::{RunInfo, run};
use crate::masks::Hiding;

/// What to unpack of the events that pass.
pub struct Needs<'a, 'p> {
    /// Without them, an event may have its run's first time.
    pub times: bool,
    pub attrs: bool,
    pub projection: Option<&'a mut Projection<'p>>,
}

impl Needs<'_, '_> {
    pub fn all() -> Self {
        Self { times: true, attrs: true, projection: None }
    }
}

/// Reads runs of one part. It keeps its buffers from one to the next.
#[derive(Default)]
pub struct RunReader {
    window: Window,
    decoder: run::Decoder,
    columns: Columns,
}

impl RunReader {
    /// Call it before it reads another part.
    pub fn forget_file(&mut self) {
        self.window.bytes.clear();
    }

    /// Replaces the content of `block` with the events of the first of `runs` that are wanted and pass the filter. The
    /// other runs are those that will be read next.
    pub fn read(
        &mut self,
        index: &Index<'_>,
        runs: &[RunInfo],
        (wanted, filter): (&Wanted<'_>, Option<&mut Filter<'_>>),
        mut needs: Needs<'_, '_>,
        block: &mut Block,
    ) -> Result<()> {
        let (Self { window, decoder, columns }, info) = (self, &runs[0]);
        block.clear();
        let content = window.read(index, info.section, runs[1..].iter().map(|next| next.section))?;
        let mut packed = decoder.open(content, info, wanted)?;
        if decoder.places.end() > 0 && (needs.attrs || filter.is_some()) {
            let schema = index.schema()?;
            columns.open(&mut packed.attrs, info.rows.into(), schema)?;
            if let Some(filter) = filter {
                columns.unpack(Reader(packed.attrs.0), schema, decoder.places.end(), |column| filter.needs(column))?;
                filter.apply(columns, &mut decoder.places);
            }
        }
        let end = decoder.places.end();
        if end == 0 {
            return Ok(());
        }
        decoder.rows(&packed, needs.times, &mut block.rows)?;
        if needs.attrs {
            let schema = index.schema()?;
            let kept = needs.projection.as_mut().map(|projection| columns.kept_by(projection, schema));
            columns.unpack(packed.attrs, schema, end, |column| {
                kept.as_ref().is_none_or(|it| it.contains(column as usize))
            })?;
            columns.gather(&decoder.places, schema, needs.projection, block);
        }
        Ok(())
    }

    /// The same for all of the run that is not hidden.
    pub fn read_shown(
        &mut self,
        index: &Index<'_>,
        runs: &[RunInfo],
        hiding: Hiding<'_>,
        block: &mut Block,
    ) -> Result<()> {
        self.read(index, runs, (&Wanted::ALL, None), Needs::all(), block).map(|()| hiding.apply(block))
    }
}
