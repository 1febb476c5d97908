//! `spadger run`'s values: tables, linked sources, batches and replacement strings.

use crate::run::{assert_everywhere, script};
use crate::support::Ended;

#[test]
fn columns_have_numbers_and_names() {
    assert_everywhere(&[
        (r"printf ' a , b\nc\n' | run -k -C , echo {2}:{-1}:{1}", "b:b:a\n:c:c\n"),
        ("run -C , --trim r printf '[%s]' ::: ' a , b'", "[ a][ b]"),
        (r"printf 'id\tthe file\n7\td/x.fq\n' | run --header : echo {the file/.} {id}", "x 7\n"),
        ("run -k --header : echo {b}{a} ::: a 1 2 ::: b x", "x1\nx2\n"),
        (
            r#"printf '"a,""b""\nc",$(d)\n' | run --csv 'printf "[%s]" {} | cat'"#,
            "[a,\"b\"\nc][$(d)]",
        ),
        ("echo 'a b' | run --header : -C ' ' echo {a}; run --header : echo {a}", ""),
        (r#"run --header : 'echo {a} | awk "{print}"' ::: a 1"#, "1\n"),
    ]);
}

#[test]
fn a_table_is_read_as_spreadsheets_save_it() {
    for saved in [
        r"id,name\n1,a\n2,b",
        r"\xef\xbb\xbfid,name\r\n1,a\r\n2,b\r\n\r\n\r\n",
        r"id,name\r1,a\r\r2,b\r",
        r"id,name\r1,a\r2,b\n",
        r"\n id , name\n1,a\n,\n  \n2,b\n,\n",
        r"\xff\xfei\0d\0,\0n\0a\0m\0e\0\r\0\n\0001\0,\0a\0\r\0\n\0002\0,\0b\0",
    ] {
        for flags in ["--csv", "--colsep ,"] {
            script(&format!(
                "printf '{saved}' | spadger run -k {flags} --header : echo {{name}}{{id}}"
            ))
            .assert(0, "a1\nb2\n");
        }
    }
}

#[test]
fn a_table_that_cannot_be_read_as_meant_says_why() {
    for (line, causes) in [
        (
            r"printf 'id;n\n1;2\n' | spadger run --csv --header : echo {id}",
            &["`id;n`", "--colsep ';'"][..],
        ),
        (r#"printf 'id;n\n1;2\n' | spadger run --csv --header : 'echo "{id}"'"#, &["`id;n`"]),
        ("spadger run --header : echo {nmae} ::: name a", &["`nmae`", "`name`"]),
        ("spadger run --header : -C , echo {a} ::: a,a 1,2", &["two columns"]),
        (r"printf 'a,b\r1,2\r' | spadger run --header : --pipe cat", &["carriage return"]),
        (r#"printf 'a,"b\nc\n' | spadger run --csv echo"#, &["line 1", "never closed"]),
        (r#"(echo '"'; yes) | spadger run --csv echo"#, &["line 1", "1 MiB"]),
        ("spadger run --header : -C , echo {b} ::: a 1,2 ::: b 3", &["row 1 has 2 columns"]),
    ] {
        script(line).assert(255, "").assert_refused(255, causes);
    }
    script("spadger run -k --header : -C , echo {b} ::: a,b 1,2, 3,4,5")
        .assert(255, "2\n")
        .assert_says("row 2 has 3 columns, and the header 2");
}

#[test]
fn lines_may_end_in_a_carriage_return_alone() {
    for (line, printed) in [
        (r"printf 'a,1\rb,2\r' | spadger run -k --colsep , echo {2}{1}", "1a\n2b\n"),
        (r#"printf 'a,"1\n2"\rb,3' | spadger run -k --csv echo {2}{1}"#, "1\n2a\n3b\n"),
        (r"printf 'a\rb\r' | spadger run -k echo", "a\nb\n"),
        (r"seq 300000 | tr '\n' '\r' | spadger run --dry-run echo | tail -1", "echo 300000\n"),
        (r"printf 'a\rb\nc\n' | spadger run -k echo", "a\rb\nc\n"),
        (r"printf 'a\rb' | spadger run -d '\n' echo", "a\rb\n"),
    ] {
        script(line).assert(0, printed);
    }
}

/// A dry run of `command`, which a shell does not read first, on a table with this first line.
fn dry_run(first_line: &str, command: &str) -> Ended {
    script(&format!(
        "read -r command <<'END'\n{command}\nEND\n\
         printf '{first_line}\\na,b,c\\n' | spadger run --dry-run --csv --header : \"$command\""
    ))
}

#[test]
fn a_mistyped_column_is_refused_with_the_nearest() {
    let header = "Sample ID,sample,Weight (kg)";
    for (command, nearest) in [
        ("fit > {Sample Id}.txt", "Sample ID"),
        ("fit > '{sample_id}.txt'", "Sample ID"),
        (r#"fit > "{sampel}.txt""#, "sample"),
        (r#"fit > "out/{ sample }.txt""#, "sample"),
        (r#"fit "{sampel/.}" {sample}"#, "sample"),
        (r#"fit "{Weight (g)}""#, "Weight (kg)"),
        (r#"awk '{print > "{sampel}.txt"}'"#, "sample"),
        (r#"awk '{print}' in > "{specimen}.txt""#, "sample"),
        (r#"awk -v s="{specimen}" '{print s}'"#, "sample"),
        (r#"python3 fit.py -c "{specimen}""#, "sample"),
        ("sh -c 'fit > {specimen}.txt'", "sample"),
    ] {
        dry_run(header, command).assert_refused(255, &[&format!("the nearest is `{nearest}`")]);
    }
    for title in ["Plate 7", "Plate 7,,"] {
        dry_run(title, r#"fit > "{Sample ID}.txt""#).assert_refused(255, &["`Plate 7`", "a title"]);
    }
    script("spadger run -C , 'fit {1} > {name}.txt' ::: a,b").assert_refused(255, &["--header :"]);
    script(r#"spadger run 'fit {1} > "{2}.txt"' ::: a"#).assert_refused(255, &["{2} stands for"]);
}

#[test]
fn braces_of_the_shell_and_of_other_programs_are_left_alone() {
    for command in [
        "awk '{print}' | awk '{ print NF }' | awk '{next}' | awk '{count++} END {print count}'",
        "awk '{flush()}' | jq '{name}' | grep -E 'a{4}_{5}' | sed -n '/a/{p}'",
        r#"echo ${counts} "${HOME}" {a,b} {a..z} \{name}; { true; }; exec {fd}>log"#,
        r#"sh -c 'echo ${counts}'; python3 -c 'print(f"{total}")'; perl -ne '$h{key}++'"#,
        r#"curl -w '%{http_code}' -d '{"count": 1}'; git log '@{upstream}'; echo '\textbf{bold}'"#,
        "docker ps --format '{{.Names}}{{end}}'",
    ] {
        dry_run("point,count,text", &format!("{command} {{count}}"))
            .assert(0, &format!("{command} b\n"));
    }
}

#[test]
fn sources_are_cut_filtered_linked_and_shuffled() {
    assert_everywhere(&[
        ("printf aXYXbXY | run -k -d XY echo", "a\nXb\n"),
        (r"printf 'a\n \nb\nEND\nc\n' | run -k -r -E END echo {#}{}", "1a\n2b\n"),
        ("run -k --link echo ::: a b ::: 1 2 3 ::: x", "a 1 x\nb 2 x\na 3 x\n"),
        ("yes | run -k echo ::: a b ::::+ - ::: 1 2 :::+ p", "a y 1 p\nb y 1 p\n"),
        ("echo z > f; run --arg-sep , --arg-file-sep ,, echo ::: , a ,,+ f", "::: a z\n"),
        (
            "seq 99 | run --shuf -k echo > f; sort -n f | cmp - <(seq 99) && ! cmp -s f <(seq 99)",
            "",
        ),
        (
            r"run -k 'echo [{}]' ::: $'a\nb'; run -k -d '\n' 'echo [{}]' ::: $'a\nb'",
            "[a\nb]\n[a]\n[b]\n",
        ),
    ]);
}

#[test]
fn a_command_takes_several_values() {
    assert_everywhere(&[
        ("seq 3 | run -k -n2 echo a{}b", "a1 2b\na3b\n"),
        ("seq 3 | run -k -N2 echo a{}b [{2}]", "a1b a2b [2]\na3b []\n"),
        (r"printf 'a \nb\nc\n' | run -k -L1 printf '[%s]'", "[a b][c]"),
        ("seq 2 | run -k -N0 echo {#}{}", "1\n2\n"),
        ("seq 5 | run -k -j2 -X echo x{}", "x1 x2 x3\nx4 x5\n"),
        ("seq 5 | run -k -j2 -m echo x{}", "x1 2 3\nx4 5\n"),
        ("seq 5 | run -k -j2 --xargs echo", "1 2 3 4 5\n"),
        ("run -k -j2 -X echo ::: a b --help", "a b\n--help\n"),
        (
            "echo() { printf '<%s>' \"$@\"; }; export -f echo; run --env echo --xargs echo ::: a b",
            "<a><b>",
        ),
        ("seq 5 | run -k -s 11 --xargs echo", "1 2 3\n4 5\n"),
        ("run -k -s 16 --xargs echo {} {2} ::: a bbbbb c", "a\nbbbbb c c\n"),
        (r#"run -j1 -X 'printf "[%s]" "<{}>"; echo' ::: 'a b' '$(c)'"#, "[<a b>][<$(c)>]\n"),
        ("run -q -n2 printf '[%s]' {} ::: 'a b' c", "[a b][c]"),
    ]);
}

#[test]
fn commands_that_are_full_fit_the_system() {
    let count = r#"| awk '{ n += $1 } END { print n }'"#;
    let direct =
        format!(r#"yes '' | head -200000 | run -s 9M --xargs -q sh -c 'echo $#' sh {count}"#);
    let quoted =
        format!(r#"seq -f "it's %g" 30000 | run -X 'set -- x{{}} {{}}; echo $(($# / 2))' {count}"#);
    assert_everywhere(&[(&direct, "200000\n"), (&quoted, "30000\n")]);

    // The system's limit is a quarter of the stack's, and the environment counts towards it.
    let limited = "ulimit -s 1024; export FILL=$(printf %60000s); seq 50000 | spadger run -X -q sh -c 'echo $#' sh";
    script(&format!("{limited} {count}")).assert(0, "50000\n");
    script("(echo a; printf %200000s; echo; echo b) | spadger run -k -j1 -X echo")
        .assert(1, "a\nb\n")
        .assert_says("the system allows");
}

#[test]
fn replacement_strings_are_respelled() {
    assert_everywhere(&[
        ("run -I @ echo @ {} {.} ::: a.b", "a.b {} a\n"),
        ("run -I @ echo {} ::: a", "{} a\n"),
        (
            "run --er E --bnr B --dnr D --bner S --seqreplace N echo E B D S N ::: a/b.c",
            "a/b b.c a b 1\n",
        ),
        ("run echo {-1} {-2} ::: a ::: b", "b a\n"),
    ]);
}

#[test]
fn a_log_resumes_however_its_values_were_quoted() {
    let row = r"1\t:\t0\t0\t0\t0\t0\t0\t";
    for (template, logged) in [
        (r#""echo '{}'""#, "echo ''a:b''"),
        (r#""echo '{}'""#, "echo 'a:b'"),
        ("-q echo x{}", "echo 'xa:b'"),
    ] {
        let log = format!("printf \"{row}{logged}\\n\" > log");
        let ended =
            script(&format!("{log}; spadger run --resume --joblog log {template} ::: a:b c"));
        assert!(
            ended.status == Some(0) && matches!(&*ended.stdout, "c\n" | "xc\n"),
            "{}",
            ended.stderr
        );
    }
}
