//! Tables whose columns have fixed widths, which a line of dashes under the header shows.

/// The width of each column, in bytes, as `printf` counts them. One space follows each.
#[derive(Clone, Debug)]
pub(super) struct Widths(Vec<usize>);

impl Widths {
    /// The widths that `line` shows, if it is like `------ ---- ----`.
    pub(super) fn of_ruler(line: &str) -> Option<Self> {
        let dashes = line.trim_end().split(' ');
        let width =
            |run: &str| (!run.is_empty() && run.bytes().all(|it| it == b'-')).then_some(run.len());
        dashes.map(width).collect::<Option<Vec<_>>>().filter(|all| all.len() > 1).map(Self)
    }

    /// The trimmed fields of `line`, as many as it reaches. A number that is too wide for its column
    /// pushes the later ones to the right.
    pub(super) fn split(&self, line: &str) -> Vec<String> {
        let mut rest = line.as_bytes();
        let mut fields = Vec::new();
        for &width in &self.0 {
            if rest.is_empty() {
                break;
            }
            let end = (width..rest.len()).find(|&at| rest[at] == b' ').unwrap_or(rest.len());
            fields.push(String::from_utf8_lossy(&rest[..end]).trim().to_owned());
            rest = rest.get(end + 1..).unwrap_or_default();
        }
        fields
    }
}
