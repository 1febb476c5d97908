//! What templates make of values. Scripts are run, in each shell that a worker may have.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use spadger_run::{Item, Launch, Pattern, Template};

fn template(line: &str, sources: usize) -> Result<Template, String> {
    Template::new(&[line.as_bytes()], false, sources, |name| name == b"exported")
}

fn item(values: &[&[u8]]) -> Item {
    Item { number: 7, values: values.iter().map(|value| value.to_vec()).collect() }
}

fn run(shell: &str, script: &[u8]) -> Vec<u8> {
    Command::new(shell).arg("-c").arg(OsStr::from_bytes(script)).output().unwrap().stdout
}

#[test]
fn replacement_strings_take_paths_apart() {
    let pattern = Pattern::new(b"{#} {.} {/} {//} {/.}", 1).unwrap();
    for (path, parts) in [
        ("a.b/c.tar.gz", "7 a.b/c.tar c.tar.gz a.b c.tar"),
        ("a.b/c", "7 a.b/c c a.b c"),
        ("c.d", "7 c c.d . c"),
        ("/c", "7 /c c / c"),
        ("a//b/", "7 a//b/  a "),
        ("/", "7 /  / "),
        ("", "7   . "),
    ] {
        assert_eq!(pattern.fill(&item(&[path.as_bytes()])), parts.as_bytes(), "{path}");
    }
}

#[test]
fn a_value_is_literal_wherever_it_stands_in_a_script() {
    let values: [&[u8]; 9] =
        [b"a  b", b"it's", b"\"$(exit)\"`exit`", b"-n", b"x\ny", b"\xff\xfe", b"*", b"\\", b""];
    for (line, shells) in [
        ("printf '[%s]' {} | cat", &["sh", "bash"][..]),
        (r#"printf %s "[{}]""#, &["sh", "bash"]),
        ("printf %s '[{}]'", &["sh", "bash"]),
        (r#"printf %s "$(printf '[%s]' {})""#, &["sh", "bash"]),
        (r#"x=`printf '[%s]' {}`; printf %s "$x""#, &["sh", "bash"]),
        ("f() { printf '[%s]' {}; }; f other # it's a comment", &["sh", "bash"]),
        ("# don't\nprintf '[%s]' {}", &["sh", "bash"]),
        (": a#'\n'; printf '[%s]' {}", &["sh", "bash"]),
        (r"printf %s $'\x5b{}\x5d'", &["bash"]),
    ] {
        for (value, shell) in
            values.iter().flat_map(|value| shells.iter().map(move |shell| (value, shell)))
        {
            let (template, item) = (template(line, 1).unwrap(), item(&[value]));
            let Launch::Shell(script) = template.launch(&item) else {
                panic!("{line} needs a shell")
            };
            let expected = [b"[", *value, b"]"].concat();
            assert_eq!(run(shell, &script), expected, "{shell}: {}", script.escape_ascii());
            if !line.contains('`') {
                assert_eq!(run(shell, &template.display(&item)), expected, "{shell}: {line}");
            }
        }
    }
}

#[test]
fn only_numbers_reach_arithmetic() {
    for line in ["echo $(( {} + 1 ))", "echo $(( \"{}\" + 1 ))", "(( x = ({}) + 1 )); echo $x"] {
        let printed = |value| match template(line, 1).unwrap().launch(&item(&[value])) {
            Launch::Shell(script) => {
                String::from_utf8(run("bash", &[b"exec 2>&1; ", &*script].concat())).unwrap()
            }
            Launch::Direct(_) => panic!("{line} needs a shell"),
        };
        assert_eq!([&b"-7"[..], b"2*3", b"0x1f"].map(printed), ["-6\n", "7\n", "32\n"], "{line}");
        assert_eq!(
            printed(b"a[$(echo ran >&2)]"),
            "spadger: 'a[$(echo ran >&2)]' is not a number, and stands in arithmetic\n"
        );
    }
}

#[test]
fn the_shell_is_skipped_where_it_has_nothing_to_do() {
    let direct = |line, values| match template(line, 2).unwrap().launch(&item(values)) {
        Launch::Direct(words) => Some(String::from_utf8(words.join(&b'|')).unwrap()),
        Launch::Shell(_) => None,
    };
    let values: &[&[u8]] = &[b"a b", b""];
    for (line, words) in [
        ("ls -l", "ls|-l|a b|"),
        ("cp  {1} '{1.} x' \"\" --to={2}", "cp|a b|a b x||--to="),
        ("grep 'a{3}|b' x{}y \"{}\"", "grep|a{3}|b|xa b|y|a b "),
        ("{1} {#}", "a b|7"),
    ] {
        assert_eq!(direct(line, values).as_deref(), Some(words), "{line}");
    }
    for line in [
        "echo",
        "cd {1}",
        "time ls",
        "A=1 ls",
        "ls *",
        "ls ~",
        "ls \"$A\"",
        "ls > x",
        "ls {a,b}",
        "exported",
        "ls 'x",
    ] {
        assert_eq!(direct(line, values), None, "{line}");
    }
}

#[test]
fn what_cannot_be_filled_in_is_refused_by_name() {
    for (line, cause) in [
        ("ls {2}", "{2}"),
        ("ls {%}", "{%}"),
        ("ls {= s/a/b/ =}", "Perl"),
        ("cat <<E\n{}\nE", "here-document"),
    ] {
        assert!(template(line, 1).unwrap_err().contains(cause), "{line}");
    }
}

#[test]
fn the_shells_own_braces_are_left_alone() {
    let shown =
        template(r"find . -exec ls \{} ';' ${1} ${#} {0} {}", 1).unwrap().display(&item(&[b"v"]));
    assert_eq!(shown, br"find . -exec ls \{} ';' ${1} ${#} {0} v");
}
