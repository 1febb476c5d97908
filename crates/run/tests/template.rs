//! What templates make of values. Scripts are run, in each shell that a worker may have.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use spadger_run::{Item, Launch, Pattern, Spellings, Style, Syntax, Template};

fn syntax(sources: usize) -> Syntax {
    Syntax::new(&Spellings::default(), Vec::new(), Some(sources))
}

fn template(line: &str, sources: usize) -> Result<Template, String> {
    Template::new(&[line.as_bytes()], Style::default(), &syntax(sources), |name| {
        name == b"exported"
    })
}

/// What bash prints on either stream for the item's command, which it must also print for the
/// command as that is displayed.
#[track_caller]
fn printed(template: &Template, values: &[&str]) -> String {
    let item = item(&values.iter().map(|value| value.as_bytes()).collect::<Vec<_>>());
    let Launch::Shell(script) = template.launch(&item) else { panic!("it needs a shell") };
    let [launched, displayed] = [&script, &template.display(&item)].map(|script| {
        String::from_utf8(run("bash", &[b"exec 2>&1; ", &script[..]].concat())).unwrap()
    });
    assert_eq!(launched, displayed, "{}", script.escape_ascii());
    launched
}

fn item(values: &[&[u8]]) -> Item {
    Item::new(7, values.iter().map(|value| value.to_vec()).collect())
}

fn run(shell: &str, script: &[u8]) -> Vec<u8> {
    Command::new(shell).arg("-c").arg(OsStr::from_bytes(script)).output().unwrap().stdout
}

#[test]
fn replacement_strings_take_paths_apart() {
    let pattern = Pattern::new(b"{#} {.} {/} {//} {/.}", &syntax(1)).unwrap();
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
        (r#"printf %s "$(case a in a) printf '[%s]' {};; esac)""#, &["sh", "bash"]),
        ("printf '[%s]' {} # {}", &["sh", "bash"]),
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
            assert_eq!(run(shell, &template.display(&item)), expected, "{shell}: {line}");
        }
    }
}

#[test]
fn only_numbers_reach_arithmetic() {
    for (line, results) in [
        ("echo $(( {} + 1 ))", "0 7 3"),
        ("echo $(( \"{}\" + 1 ))", "0 7 3"),
        ("(( x = ({}) + 1 )); echo $x", "0 7 3"),
        ("echo $[{}+1]", "0 7 3"),
        ("a=(1 2); echo \"$[a[0]+{}]\"", "0 7 3"),
        ("v=abcdefgh; echo ${v:0:{}}", "abcdefg abcdef ab"),
        ("v=abcdefgh; echo \"${v:{}}\"", "h gh cdefgh"),
        ("v=abcdefgh; a=(0); echo ${v:${a[0]}+${#a}:{}}", "bcdefg bcdefg bc"),
        ("a=(abcdefgh); echo ${a[0]:{}:1}", "h g c"),
        ("set -- abcdefgh; echo ${1:{}:1}", "h g c"),
    ] {
        let template = template(line, 1).unwrap();
        let sums = ["-1", "2*3", "0x2"].map(|value| printed(&template, &[value]).trim().to_owned());
        assert_eq!(sums.join(" "), results, "{line}");
        assert_eq!(
            printed(&template, &["a[$(echo ran >&2)]"]),
            "spadger: 'a[$(echo ran >&2)]' is not a number, and stands in arithmetic\n",
            "{line}"
        );
    }
}

#[test]
fn a_subscript_takes_a_number_or_a_key_and_no_code() {
    for line in [
        "a[1]=x; echo ${a[{}]}",
        "a[1]=x; echo \"${a[\"{}\"]}\"",
        "a[{}]=x; echo ${a[1]}",
        "if :; then b=1 a[{}]+=x; fi; echo ${a[1]}",
        "a=([0]=w [{}]=x); echo ${a[1]}",
        "f() { a[{}]=x; }; f; echo ${a[1]}",
        "declare a[{}]=x; echo ${a[1]}",
    ] {
        let template = template(line, 1).unwrap();
        assert_eq!(printed(&template, &["1"]), "x\n", "{line}");
        assert!(
            printed(&template, &["a[$(echo ran)]"]).ends_with("stands in a subscript\n"),
            "{line}"
        );
    }
    let keyed = template("declare -A a; a[{}]=x; echo ${a[{}]}", 1).unwrap();
    assert_eq!(printed(&keyed, &["a key"]), "x\n");
    assert_eq!(printed(&template("echo a[{}]=x ${v:-{}}", 1).unwrap(), &["$b"]), "a[$b]=x $b\n");
}

#[test]
fn what_is_displayed_is_what_runs() {
    for (line, value, expected) in [
        ("echo {1..{}}", "3", "1 2 3\n"),
        ("echo x{{}..c}", "a", "xa xb xc\n"),
        ("echo {1..{}}", "3;", "{1..3;}\n"),
        ("[ ~{} = ~root ] && h=~{} && [ $h = ~root ] && echo home", "root", "home\n"),
        ("echo ~{}", "no body", "~no body\n"),
        ("v=a; echo $v{} \"$v{}\"", "b", "ab ab\n"),
        ("echo {}>&1", "2", "2\n"),
    ] {
        assert_eq!(printed(&template(line, 1).unwrap(), &[value]), expected, "{line}");
    }
}

#[test]
fn a_word_is_repeated_whole_for_each_value() {
    let style = Style { repeats_words: true, ..Style::default() };
    for (line, expected) in [
        ("printf '[%s]' x{}y;echo", "[xa by][xcy]\n"),
        ("printf '[%s]' \"x {}\"{#} {1}|cat", "[x a b7][x c7][a b]"),
        ("printf '[%s]' \"$(printf '<%s>' -{})\"", "[<-a b><-c>]"),
    ] {
        let template = Template::new(&[line.as_bytes()], style, &syntax(2), |_| false).unwrap();
        assert_eq!(printed(&template, &["a b", "c"]), expected, "{line}");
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
        ("ls {-2}", "{-2}"),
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
