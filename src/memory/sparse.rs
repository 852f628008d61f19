//! The ranges that are attached to a sparse region. Each is host memory or a device's.

use super::Data;
use super::cuda::Site;
use crate::base::{Blocks, Error, Result, SPARSE_LENGTH};
use std::collections::BTreeMap;
use std::ops::Range;

struct Attached {
    end: usize,
    site: Option<Site>,
}

#[derive(Default)]
pub struct Ranges {
    by_start: BTreeMap<usize, Attached>,
    on_devices: usize,
    /// Host ranges are staged through this site's pinned memory while the region has jobs.
    latest_site: Option<Site>,
}

impl Ranges {
    pub fn attach(&mut self, start: usize, length: usize, site: Option<Site>) -> Result<()> {
        let end = (start.checked_add(length).filter(|&end| end <= SPARSE_LENGTH))
            .ok_or_else(|| Error::invalid("the range ends past the address space"))?;
        let before = self.by_start.range(..end.max(start + 1)).next_back();
        if before.is_some_and(|(&from, it)| from == start || it.end > start) {
            return Err(Error::invalid("the range overlaps one that is attached"));
        }
        self.on_devices += usize::from(site.is_some());
        self.latest_site = site.clone().or(self.latest_site.take());
        self.by_start.insert(start, Attached { end, site });
        Ok(())
    }

    pub fn detach(&mut self, start: usize) -> Result<Range<usize>> {
        let Attached { end, site } = (self.by_start.remove(&start))
            .ok_or_else(|| Error::invalid("no attached range starts at that address"))?;
        self.on_devices -= usize::from(site.is_some());
        Ok(start..end)
    }

    pub fn has_devices(&self) -> bool {
        self.on_devices > 0
    }

    fn at(&self, address: usize) -> Option<&Attached> {
        let (_, found) = self.by_start.range(..=address).next_back()?;
        (found.end > address).then_some(found)
    }

    pub fn is_on_host(&self, mut start: usize, end: usize) -> bool {
        while start < end {
            let Some(Attached { end, site: None }) = self.at(start) else { return false };
            start = *end;
        }
        true
    }

    /// Cuts blocks into parts that each lie in one range. It gives `None` where they meet a hole.
    fn cut(&self, list: &[Blocks]) -> Option<Vec<(Blocks, Option<&Site>)>> {
        let mut parts = Vec::new();
        for &blocks in list.iter().filter(|blocks| blocks.bytes() > 0) {
            let extent = blocks.extent();
            if let Some(range) = self.at(extent.start).filter(|range| range.end >= extent.end) {
                parts.push((blocks, range.site.as_ref()));
                continue;
            }
            let mut done = 0;
            while done < blocks.bytes() {
                let mut run = blocks.part(done, blocks.length);
                let range = self.at(run.offset)?;
                run.length = run.length.min(range.end - run.offset);
                parts.push((run, range.site.as_ref()));
                done += run.length;
            }
        }
        Some(parts)
    }

    pub fn holds(&self, list: &[Blocks]) -> bool {
        self.cut(list).is_some()
    }

    /// Gives the ranges of the blocks' bytes that are on the host. No two of them touch.
    pub fn on_host(&self, list: &[Blocks]) -> Vec<Range<usize>> {
        let (mut ranges, mut end) = (Vec::<Range<usize>>::new(), 0);
        for (part, site) in self.cut(list).unwrap_or_default() {
            let start = end;
            end += part.bytes();
            match ranges.last_mut() {
                _ if site.is_some() => {}
                Some(last) if last.end == start => last.end = end,
                _ => ranges.push(start..end),
            }
        }
        ranges
    }

    /// Gives some blocks as an asynchronous buffer, if device memory has ever been attached.
    pub fn device_part(&self, list: &[Blocks]) -> Option<Data> {
        Some(self.latest_site.as_ref()?.data_anywhere(self.cut(list)?))
    }
}
