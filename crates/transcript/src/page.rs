//! The text of a transcript.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

/// Lines in order. Clones write to the same page.
#[derive(Clone, Debug, Default)]
pub struct Page(Rc<RefCell<PageText>>);

#[derive(Debug, Default)]
struct PageText {
    lines: String,
    /// Written before the next line, if one comes.
    heading: Option<String>,
}

impl Page {
    /// Adds a line.
    pub fn line(&self, line: impl AsRef<str>) {
        let text = &mut *self.0.borrow_mut();
        for line in text.heading.take().as_deref().into_iter().chain([line.as_ref()]) {
            text.lines.push_str(line);
            text.lines.push('\n');
        }
    }

    /// Sets a line that is written only if another follows before the next heading.
    pub fn heading(&self, heading: String) {
        self.0.borrow_mut().heading = Some(heading);
    }

    /// Starts a paragraph with a comment.
    pub fn note(&self, note: &str) {
        let lines = &mut self.0.borrow_mut().lines;
        if !lines.is_empty() {
            lines.push('\n');
        }
        lines.push_str(&format!("# {note}\n"));
    }

    /// Drops all lines.
    pub fn clear(&self) {
        self.0.borrow_mut().lines.clear();
    }

    /// Compares the page with `tests/transcripts/NAME.txt`, in the crate that is being tested.
    pub fn check(&self, name: &str) {
        let root = std::env::var_os("CARGO_MANIFEST_DIR").expect("cargo runs the tests");
        let path = PathBuf::from(root).join(format!("tests/transcripts/{name}.txt"));
        expect_test::expect_file![path].assert_eq(&self.0.borrow().lines);
    }
}
