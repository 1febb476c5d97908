//! Users' own history: other tools' tables, `run`'s results, `--columns` and `--skip-bad-rows`.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use spadger_loadgen::trace::{
    MAX_LINE, NamedColumns, Trace, TraceError, TraceFormat, TraceOptions, TraceReading,
};

const SACCT: &str = "\
JobID|JobName|Submit|Start|End|Elapsed|NCPUS|State
70|align|2024-05-31T23:59:30|2024-06-01T00:00:00|2024-06-02T03:00:00|1-03:00:00|2|COMPLETED
70.batch|batch|2024-06-01T00:00:00|2024-06-01T00:00:00|2024-06-02T03:00:00|1-03:00:00|2|COMPLETED
70.0|bwa|2024-06-01T00:00:01|2024-06-01T00:00:01|2024-06-02T03:00:00|1-02:59:59|2|COMPLETED
71_0|\"sweep|2024-06-01T00:00:15|2024-06-01T00:01:00|2024-06-01T00:01:20|00:00:20|1|FAILED
71_0.extern|extern|2024-06-01T00:01:00|2024-06-01T00:01:00|2024-06-01T00:01:20|00:00:20|1|COMPLETED
71_1|a|b|2024-06-01T00:00:15|2024-06-01T00:02:00|2024-06-01T00:07:00|05:00|1|CANCELLED by 1000
71_[2-9%2]|sweep|2024-06-01T00:00:15|Unknown|Unknown|00:00:00|1|PENDING
72|late|2024-06-01T00:03:00|None|2024-06-01T00:04:00|00:00:00|1|CANCELLED by 1000
73|old|2024-06-01T00:03:00|2024-06-01T00:04:00|2024-06-01T00:04:00|00:00:00|1|CANCELLED+
74|busy|2024-06-01T00:03:00|2024-06-01T00:04:00|Unknown|00:09:00|1|RUNNING
75+0|quick|2024-06-01T00:04:30|2024-06-01T00:05:00|2024-06-01T00:05:00|00:00:00|1|COMPLETED
75+1|quick|2024-06-01T00:04:30|2024-06-01T00:05:00|2024-06-01T00:05:01|00:00:01|1|COMPLETED
";
const SACCT_JOBS: &str = "a,0,97200\na,0,97200\nb,45,20\nb,45,300\nc,300,0\nc,300,1";

const JOB_LOG: &str = "\
Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand
2\t:\t1717200000.375\t     1.500\t0\t0\t1\t0\techo \"one\0\ttwo
1\t:\t1717200000.125\t     0.250\t0\t2\t0\t0\t\"quoted\" 'a\rb'
3\t-\t1717200009.000\t     0.000\t0\t0\t-1\t0\techo unplaced
";

const RESULTS: &str = r#"{"seq":2,"command":"a\nb","status":"failed","started_unix_secs":1717200000.375,"run_time_us":1500000.0,"stdout":"{\n"}
{"seq":1,"status":"succeeded","started_unix_secs":1717200000.125,"run_time_us":250000,"later":{"a":[1]}}
{"seq":3,"status":"unplaced","started_unix_secs":1717200009.0,"run_time_us":0.0}
"#;
const LOGGED_JOBS: &str = "a,0,0.25\nb,0.25,1.5";

fn read_with(
    text: &str,
    columns: &str,
    skip_bad_rows: bool,
) -> Result<(Trace, TraceReading), TraceError> {
    let columns =
        if columns.is_empty() { NamedColumns::default() } else { columns.parse().unwrap() };
    Trace::read(
        text.as_bytes(),
        TraceFormat::Table,
        &TraceOptions { speed: 1.0, columns, skip_bad_rows },
    )
}

/// The trace with these rows of a job, an arrival and a duration.
fn jobs(rows: &str) -> Trace {
    read_with(&format!("job,arrival,duration\n{rows}"), "", false).unwrap().0
}

/// Returns the notes on how `text` was read.
#[track_caller]
fn assert_reads(text: &str, columns: &str, rows: &str) -> String {
    let (trace, reading) = read_with(text, columns, false).unwrap();
    assert_eq!(trace, jobs(rows), "{text}");
    reading.notes.join("; ")
}

#[track_caller]
fn assert_refused(text: &str, columns: &str, parts: &[&str]) {
    let message = read_with(text, columns, false).unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn sacct_gives_a_task_for_each_cpu_and_a_job_for_each_array() {
    assert_eq!(
        assert_reads(SACCT, "", SACCT_JOBS),
        "read as the output of Slurm's sacct, with job=JobID, arrival=Submit, duration=Elapsed, tasks=NCPUS; \
        skipped 3 job steps, 3 jobs that never ran, 1 job that had not ended"
    );
    assert_reads(&SACCT.replace('\n', "|\n"), "", SACCT_JOBS);
    assert_reads("JobIDRaw|Submit|ElapsedRaw\n1|1717200000|5\n2|1717200003|7", "", "a,0,5\nb,3,7");
    let bare = "JobID|Start|End\n1|2024-02-28T23:00:00|2024-03-01T00:00:00\n2|None|Unknown";
    assert!(assert_reads(bare, "", "a,0,25h").contains("jobs arrive when they started"));
}

#[test]
fn sacct_reads_whatever_bars_and_newlines_its_free_text_has() {
    let titles = ["JobID", "JobName", "Submit", "SubmitLine", "Elapsed", "State"];
    let lines =
        ["sbatch a.sh", "sbatch -J 'a|b' --wrap 'x | y'", "sbatch --wrap 'x |\n5\n\n# y|z\n'"];
    for order in [[0, 1, 2, 3, 4, 5], [0, 1, 2, 4, 5, 3], [0, 1, 3, 2, 4, 5], [1, 0, 2, 4, 5, 3]] {
        for end in ["\n", "|\n"] {
            let row = |fields: [&str; 6]| order.map(|index| fields[index]).join("|") + end;
            let mut text = row(titles);
            for (index, line) in lines.iter().chain(&lines).enumerate() {
                let (id, submit) = (index.to_string(), format!("2024-06-01T00:00:0{index}"));
                text += &row([&id, ["a", "a|b"][index % 2], &submit, line, "00:00:07", "FAILED"]);
            }
            assert_reads(&text, "", "a,0,7\nb,1,7\nc,2,7\nd,3,7\ne,4,7\nf,5,7");
        }
    }
    let damaged = "JobID|Submit|Elapsed|SubmitLine\n1|0|5|a\n2|soon|5|b\n3|1|5|c";
    assert_refused(damaged, "", &["line 3", "`soon`"]);
}

#[test]
fn sacct_reads_in_its_fixed_width_form() {
    let text = "\
JobID           JobName              Submit    Elapsed      NCPUS      State 
------------ ---------- ------------------- ---------- ---------- ---------- 
70           my long n+ 2024-05-31T23:59:30 10-03:00:00          2  COMPLETED 
70.batch          batch 2024-06-01T00:00:00 10-03:00:00          2  COMPLETED 
7100000_1               2024-06-01T00:00:15   00:00:20          1 CANCELLED+ 
7100000_1.e+     extern 2024-06-01T00:01:00   00:00:20          1  COMPLETED 
7100000_[2-+        a b 2024-06-01T00:00:15   00:00:00          1    PENDING 
";
    let rows = "a,0,243h\na,0,243h\nb,45,20";
    assert!(assert_reads(text, "", rows).ends_with("2 job steps, 1 job that never ran"));
    assert_reads(&format!("June\n{text}").replace(" \n", "\r\n"), "tasks=NCPUS", rows);
    assert_refused(&text.replace("7100000_1.e+", "7100000_100+"), "", &["line 6", "JobID%30"]);
}

#[test]
fn an_arrival_and_an_end_are_enough() {
    let text =
        "A,B\n2024-06-01 00:00:01,2024-06-01 00:00:04\n2024-06-01 00:00:02,2024-06-01 00:00:03";
    for columns in ["arrival=A,end=B", "arrival=1,end=2"] {
        assert!(assert_reads(text, columns, "a,0,3\nb,1,1").contains("includes any wait"));
    }
    assert_refused("A,B\n2,1", "arrival=A,end=B", &["the end is before the arrival"]);
    assert_refused("A,B\n2,2024-06-01", "arrival=A,end=B", &["is a date"]);
    assert_reads(SACCT, "arrival=Submit,end=End", SACCT_JOBS);
}

#[test]
fn nextflow_gives_the_same_tasks_whether_human_or_raw() {
    let header = "task_id\tname\tstatus\tsubmit\tduration\trealtime\n";
    let human = "1\tA (\"x)\tCOMPLETED\t2024-06-01 00:00:00.001\t1d 3h\t1d 2h 3m 4s\n\
        2\tB\tFAILED\t2024-06-01 00:00:02.500\t9s\t5.3s\n\
        3\tC\tCOMPLETED\t2024-06-01 00:00:03.000\t12ms\t0\n\
        4\tD\tCACHED\t2024-05-01 00:00:00.000\t1s\t1s\n\
        5\tE\tABORTED\t2024-06-01 00:00:04.000\t-\t-\n\
        6\tF\tABORTED\t-\t-\t-\n";
    let raw = "1\tA\tCOMPLETED\t1717200000001\t97200000\t93784000\n\
        2\tB\tFAILED\t1717200002500\t9000\t5300\n\
        3\tC\tCOMPLETED\t1717200003000\t12\t0\n";
    let rows = "a,0,93784\nb,2499ms,5.3\nc,2999ms,0";
    let notes = assert_reads(&format!("{header}{human}"), "", rows);
    assert!(notes.ends_with("1 job that never ran, 1 cached task, 1 job of unknown time or size"));
    assert_reads(&format!("{header}{raw}"), "", rows);
    assert_reads(&format!("{header}{raw}"), "arrival=submit,duration=realtime", rows);
    assert_reads(&format!("{header}{}", raw.replace("0001\t", "0001.0\t")), "", rows);
    // The same titles over small numbers are someone's own table, in seconds.
    assert_reads("task_id,submit,duration\n1,0,2\n2,3,4", "", "a,0,2\nb,3,4");
}

#[test]
fn batsim_gives_a_task_for_each_resource_and_skips_rejected_jobs() {
    let text = "job_id,submission_time,requested_number_of_resources,final_state,execution_time\n\
        a,1.000000,3,COMPLETED_SUCCESSFULLY,2.500000\nb,2.000000,9,REJECTED,\n";
    assert!(assert_reads(text, "", &"a,0,2.5\n".repeat(3)).ends_with("1 job that never ran"));
    let old =
        "jobID,submission_time,requested_number_of_processors,starting_time,finish_time\n7,0,2,4,9";
    assert_reads(old, "", "a,0,5\na,0,5");
}

#[test]
fn a_job_log_and_results_replay_whatever_their_commands_hold() {
    let notes = assert_reads(JOB_LOG, "", LOGGED_JOBS);
    assert!(notes.ends_with("1 job that never ran, 1 further line of a command"), "{notes}");
    assert!(assert_reads(RESULTS, "", LOGGED_JOBS).ends_with("1 job that never ran"));

    let values = RESULTS.lines().map(|line| serde_json::from_str(line).unwrap());
    let array = serde_json::to_string_pretty(&values.collect::<Vec<serde_json::Value>>()).unwrap();
    assert_reads(&array, "", LOGGED_JOBS);
    assert_reads(&RESULTS.replace("{\\n", &"x".repeat(MAX_LINE + 1)), "", LOGGED_JOBS);
}

#[test]
fn each_tools_file_reads_the_same_however_it_was_saved() {
    let tidy_sacct = SACCT.replace("a|b", "ab").replace('"', "");
    for (text, rows) in [(&*tidy_sacct, SACCT_JOBS), (JOB_LOG, LOGGED_JOBS), (RESULTS, LOGGED_JOBS)]
    {
        assert_reads(&format!("\u{feff}{}", text.replace('\n', "\r\n\r\n")), "", rows);
        assert_reads(text.replace('\n', "\r").trim_end(), "", rows);
    }
    let quoted: String =
        tidy_sacct.lines().map(|line| format!("\"{}\"\n", line.replace('|', "\",\""))).collect();
    for text in
        [quoted, tidy_sacct.replace('|', ";"), format!("June\n{}", tidy_sacct.to_uppercase())]
    {
        assert_reads(&text, "", SACCT_JOBS);
    }
}

#[test]
fn dates_and_spans_read_in_every_form_that_leaves_no_doubt() {
    let table = |first: &str, second: &str, span: &str| {
        format!("job|arrival|duration\na|{first}|1\nb|{second}|{span}")
    };
    for span in ["1:02:03", "0-01:02:03", "62:03.000", "1h 2m 3s", "PT1H2M3S", "0 days 01:02:03"] {
        assert_reads(&table("0", "1", span), "", "a,0,1\nb,1,3723");
    }
    for date in [
        "2024-06-02T13:00:00",
        "2024-06-02 13:00",
        "2024/06/02 13:00:00.000",
        "2.6.2024 13:00:00",
        "02-Jun-2024 13:00",
        "Jun 2, 2024 1:00:00 PM",
    ] {
        assert_reads(&table("2024-06-02", date, "1"), "", "a,0,1\nb,13h,1");
    }
    for date in ["2024-06-02T15:00:00+02:00", "2024-06-02 13:00:00 UTC"] {
        assert_reads(&table("2024-06-02T00:00:00Z", date, "1"), "", "a,0,1\nb,13h,1");
    }
    assert_reads(&table("1717200000.001", "1717200000.002", "1"), "", "a,0,1\nb,1ms,1");
    for (second, span, cause) in [
        ("02/06/2024 13:00", "1", "the day or the month first"),
        ("24/06/02 13:00", "1", "the day or the month first"),
        ("2024-02-30", "1", "is not a date"),
        ("0001-01-01", "1", "is not between the years"),
        ("2024-06-02T00:00:00Z", "1", "a date with a zone, and an earlier one a date without"),
        ("5", "1", "is a number"),
        ("2024-06-02", "10:30", "hours and minutes, or minutes and seconds"),
        ("2024-06-02", "-1m 5s", "is negative"),
    ] {
        assert_refused(&table("2024-06-02", second, span), "", &["line 3", cause]);
    }
}

#[test]
fn any_date_of_the_file_may_show_whether_the_day_or_the_month_is_first() {
    for (dates, order) in [
        (["02/06/2024 00:00", "03/06/2024 00:00", "13/06/2024 13:00"], "day first"),
        (["6/2/2024", "6/3/2024 12:00:00 AM", "6/13/2024 1:00:00 PM"], "month first"),
    ] {
        let text = dates.map(|date| format!("{date},1\n")).concat();
        let notes = assert_reads(&text, "arrival=1,duration=2", "a,0,1\nb,1d,1\nc,277h,1");
        assert!(notes.contains(order), "{notes}");
    }
    let mixed = "job,arrival,duration\na,1/2/2024,1\nb,13/2/2024,1\nc,2/14/2024,1";
    assert_refused(mixed, "", &["line 4", "not a date like the file's others"]);
}

#[test]
fn columns_are_chosen_by_name_or_number_with_or_without_a_header() {
    let rows = "x,0.5,2,1500,2\ny,0.25,3,2750,1\nx,0.5,0.75,250,1\n";
    let text = format!("Runs, by name\nName,Began,Ended,Took (ms),CPUs\n{rows}");
    let (named, apart) =
        ("x,0.5,1.5\nx,0.5,0.25\ny,0.25,2.75", "x,0.5,1.5\nz,0.5,0.25\ny,0.25,2.75");
    assert_eq!(
        assert_reads(&text, "job=name,arrival=2,duration=Took (ms)", named),
        "read as a table, with job=Name, arrival=Began, duration=Took (ms) (in ms)"
    );
    assert_reads(&text, "job=1,start=2,end=3", named);
    assert_reads(&text, "end=3,duration=4", apart);
    assert_reads(&text, "start=began,end=ended,tasks=cpus", &format!("{apart}\nx,0.5,1.5"));
    for rows in [rows.into(), rows.replace(',', ";").replace('.', ","), rows.replace(',', "  ")] {
        assert!(assert_reads(&rows, "arrival=2,duration=4:ms", apart).contains("without a header"));
    }
    // The first task began before the clock's zero.
    assert_reads("end,ran\n1,3\n2,1", "end=end,duration=ran", "a,0,3\nb,3,1");
}

#[test]
fn columns_that_are_not_enough_amend_the_header() {
    assert_reads("job,arrival,took\na,0,1\na,0,2", "duration=took", "a,0,1\na,0,2");
    let text = "JobID|Submit|Elapsed|NCPUS|NNodes\n1|0|5|64|2\n1.0|0|5|64|2";
    assert_reads(text, "tasks=NNodes", "a,0,5\na,0,5");
}

#[test]
fn a_refusal_lists_the_columns_and_shows_the_flag() {
    let text = "Calls, in June\nuser,finish_time,run time\nann,2,1\n";
    let listed = "1 `user`, 2 `finish_time`, 3 `run time`";
    assert_refused(text, "", &[listed, "--columns end=finish_time,duration=3"]);
    assert_refused(text, "arrival=due,duration=3", &["no column `due`", listed]);
    assert_refused(text, "arrival=2,duration=4", &["no column 4", listed]);
    assert_refused(text, "job=user", &["needs an arrival and a duration", listed]);
    assert_refused("a,a,b\n1,2,3", "arrival=a,duration=b", &["two `a` columns"]);
    assert_refused("JobID|JobName|State\n1|a|FAILED", "", &["2 `JobName`", "sacct -P -o"]);
    assert_refused("0 1 5 5\n", "", &[".tr or .swf"]);
    assert_refused("{\"runs\": []}", "", &["not the results"]);
    assert_refused(RESULTS, "tasks=seq", &["--columns is for tables"]);
    for (flag, cause) in [
        ("arrival", "not a pair"),
        ("when=1", "choose from job, arrival"),
        ("end=0", "from 1"),
        ("end=", "name or number"),
        ("end=1,end=2", "twice"),
    ] {
        assert!(flag.parse::<NamedColumns>().unwrap_err().contains(cause), "{flag}");
    }
}

#[test]
fn bad_rows_are_skipped_and_counted_and_cost_no_other_row() {
    let bad =
        ["x,\"0,5\",soon,1", "x,2,1,1", "x,1,2,0", "x,1,2,1,9", "x,0,1e9,1", "x,\"1,2,1", "x,1"];
    let text = format!("n,s,e,t\n{}\na,0.5,1,1\nb,1,3,1\n", bad.join("\n"));
    let columns = "start=s,end=e,tasks=t";
    assert_refused(&text, columns, &["line 2: the end `soon`", "--skip-bad-rows"]);
    let (trace, reading) = read_with(&text, columns, true).unwrap();
    assert_eq!((trace, reading.skipped_rows), (jobs("a,0,0.5\nb,0.5,2"), 7));
    assert!(reading.notes[2].starts_with("skipped 7 bad rows (first, line 2: the end `soon`"));

    let torn =
        format!("{{\"seq\":9,\"args\":\n{{\"seq\":8}}\n{RESULTS}{{\"seq\":7,\"stdout\":\"ab");
    assert_refused(
        &format!("warning: slow\n{RESULTS}"),
        "",
        &["line 1: this is not a task's result"],
    );
    assert_refused(&torn, "", &["line 1: the result is cut short"]);
    let (trace, reading) = read_with(&torn, "", true).unwrap();
    assert_eq!((trace, reading.skipped_rows), (jobs(LOGGED_JOBS), 4));

    let skipping = TraceOptions { skip_bad_rows: true, ..TraceOptions::default() };
    let (trace, _) = Trace::read(&b"0 2 1 1\n5 1 2 2\n"[..], TraceFormat::Tr, &skipping).unwrap();
    assert_eq!(trace, jobs("a,0,2"));
    let refusal = |rows| read_with(&format!("n,s,e,t\n{rows}"), columns, true).unwrap_err().cause;
    assert!(refusal("x,2,1,1").contains("it has no jobs"));
    assert!(refusal("x,1,2,1\nx,1,2,1e12").contains("over the limit"));
}

#[test]
fn a_name_with_several_arrivals_is_several_jobs_in_any_order_of_rows() {
    let text = "job,arrival,duration\nj,0,1\nj,2,3\nj,0.0,2\nk,0,1\nk,1,1";
    let notes = assert_reads(text, "", "a,0,1\na,0,2\nb,2,3\nc,0,1\nd,1,1");
    assert!(notes.ends_with("job `j` has 2 arrivals, so it counts as 2 jobs, and likewise 1 more"));
    assert_reads("job;arrival;duration\nj;1.250;0,5\nj;1250;1", "", "a,0,0.5\na,0,1");
}

#[test]
fn a_point_between_semicolons_is_decimal_with_a_warning_unless_the_file_settles_it() {
    let warnings = |text: &str| read_with(text, "", false).unwrap().1.warnings;
    let text = "job;arrival;duration\na;0;2.500\n";
    assert_reads(text, "", "a,0,2.5");
    assert!(warnings(text)[0].starts_with("line 2: `2.500` was read as 2.5, though"));
    for settled in [format!("{text}b;0.5;1"), format!("{text}b;0,5;1"), text.replace(';', ",")] {
        assert_eq!(warnings(&settled), [""; 0]);
    }
}

#[test]
fn a_spreadsheets_day_numbers_get_a_warning_until_their_unit_is_given() {
    let text = "job,arrival,duration\na,45444.25,1\nb,45445,1";
    let warnings = |columns| read_with(text, columns, false).unwrap().1.warnings;
    assert!(warnings("")[0].contains("which count days") && warnings("arrival=2:d").is_empty());
    assert_reads(text, "arrival=arrival:d", "a,0,1\nb,18h,1");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 300, ..Config::default() })]

    #[test]
    fn a_damaged_file_is_a_trace_or_an_error_on_one_line(
        text in prop::sample::select(&[SACCT, JOB_LOG, RESULTS][..]),
        at: prop::sample::Index,
        cut in 0..30usize,
        junk in "[-0-9.,:|\" \t\n{}é]{0,6}",
        columns in prop::sample::select(&["", "start=4,end=5", "end=3,duration=4,tasks=1"][..]),
        skip_bad_rows: bool,
    ) {
        let (mut text, at) = (text.to_owned(), at.index(text.len()));
        text.replace_range(at..text.len().min(at + cut), &junk);
        match read_with(&text, columns, skip_bad_rows) {
            Ok((trace, _)) => prop_assert!(trace.jobs() >= 1 && trace.tasks() >= trace.jobs()),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}
