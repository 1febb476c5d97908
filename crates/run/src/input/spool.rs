//! Items that have been read and are to run later: in memory at first, and then on disk.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;

use super::ItemStream;
use crate::Item;

const IN_MEMORY: usize = 8 << 20;

pub(crate) struct ItemSpool {
    file: BufWriter<SpooledTempFile>,
    len: u64,
}

/// Reads `items` to their end, and gives them back with their number.
pub(crate) fn count(mut items: ItemStream) -> Result<(ItemStream, u64), String> {
    let mut spool = ItemSpool::new();
    items.try_for_each(|item| spool.push(&item?))?;
    let len = spool.len;
    Ok((spool.into_items()?, len))
}

impl ItemSpool {
    pub(crate) fn new() -> Self {
        Self { file: BufWriter::new(SpooledTempFile::new(IN_MEMORY)), len: 0 }
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn push(&mut self, item: &Item) -> Result<(), String> {
        let bytes = postcard::to_stdvec(item).expect("an item always encodes");
        self.len += 1;
        self.file
            .write_all(&bytes.len().to_ne_bytes())
            .and_then(|()| self.file.write_all(&bytes))
            .map_err(explain)
    }

    pub(crate) fn into_items(self) -> Result<ItemStream, String> {
        let mut file = self.file.into_inner().map_err(|error| explain(error.into_error()))?;
        file.rewind().map_err(explain)?;
        let mut reader = BufReader::new(file);
        Ok(Box::new((0..self.len).map(move |_| read(&mut reader).map_err(explain))))
    }
}

fn read(reader: &mut impl Read) -> io::Result<Item> {
    let mut length = [0; size_of::<usize>()];
    reader.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_ne_bytes(length)];
    reader.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

fn explain(cause: io::Error) -> String {
    format!("cannot keep the input in {}: {cause}", tempfile::env::temp_dir().display())
}
