//! Which GPUs a worker offers, and which a task sees.

use crate::support::{Daemons, Home, Process, wait_until};

/// Prints every mask, or `-` for one that is not set.
const MASKS: &str =
    "'echo ${ROCR_VISIBLE_DEVICES--}/${CUDA_VISIBLE_DEVICES--}/${HIP_VISIBLE_DEVICES--} #'";
const TWO_GPUS: &str = "--slots 4 --allow-commands --resource gpus=2";
/// A line handler that answers with the GPUs that it sees.
const HANDLER: &str = "--handler h='while read -r _; do echo ok :$CUDA_VISIBLE_DEVICES; done'";

#[test]
fn a_task_has_one_mask_and_only_gpus_that_its_worker_was_granted() {
    for (granted, flags, masks) in [
        ("", "--resource gpus=2 --need gpus=2", "-/0,1/-"),
        ("CUDA_VISIBLE_DEVICES=2,3", "--resource gpus=2 --need gpus=2", "-/2,3/-"),
        ("CUDA_VISIBLE_DEVICES=2,3", "--resource gpus=1 --need gpus=1", "-/2/-"),
        ("CUDA_VISIBLE_DEVICES=2,3", "--resource gpus=[3] --need gpus=1", "-/3/-"),
        ("ROCR_VISIBLE_DEVICES=1", "--need gpus=1", "1/-/-"),
        ("ROCR_VISIBLE_DEVICES=4,5 CUDA_VISIBLE_DEVICES=0,1", "--need gpus=2", "4,5/-/-"),
        ("ROCR_VISIBLE_DEVICES=4,5 HIP_VISIBLE_DEVICES=1", "--need gpus=1", "5/-/-"),
        ("ROCR_VISIBLE_DEVICES=2,3 CUDA_VISIBLE_DEVICES=2,3", "--need gpus=1", "-/2/-"),
        // A run that states no needs sees all that its worker has.
        ("CUDA_VISIBLE_DEVICES=2,3", "", "-/2,3/-"),
        ("CUDA_VISIBLE_DEVICES=2,3", "--resource gpus=[3]", "-/3/-"),
        ("ROCR_VISIBLE_DEVICES=4,5 CUDA_VISIBLE_DEVICES=0,1", "", "4,5/0,1/-"),
        ("HIP_VISIBLE_DEVICES=2,3", "--need gpus=0", "//-"),
    ] {
        Home::new()
            .script(&format!("{granted} spadger run {flags} {MASKS} ::: a"))
            .assert(0, &format!("{masks}\n"));
    }
}

#[test]
fn gpus_that_were_not_granted_are_refused() {
    for (granted, declared) in [("2,3", "3"), ("2,3", "[1,2]"), ("", "1")] {
        let line = format!("spadger worker --join 127.0.0.1:1 --resource gpus={declared}");
        Home::new()
            .script(&format!("CUDA_VISIBLE_DEVICES={granted} {line}"))
            .assert_refused(2, &[&format!("grants only [{granted}]")]);
    }
}

/// Starts a task that writes the GPUs which it sees to `NAME`, and ends once there is a `NAME.go`.
fn start_task(fleet: &Daemons, name: &str, flags: &str) -> Process {
    fleet.start_script(&format!(
        "exec spadger run --name {name} {flags} \
         'echo :$CUDA_VISIBLE_DEVICES > {{}}; until [ -e {{}}.go ]; do sleep 0.02; done' ::: {name}"
    ))
}

fn seen_by(fleet: &Daemons, name: &str) -> String {
    wait_until("the task has started", || fleet.home.read(name).strip_suffix('\n').map(Into::into))
}

fn end_task(fleet: &Daemons, name: &str, run: Process) {
    std::fs::write(fleet.home.path(&format!("{name}.go")), "").unwrap();
    run.end().assert(0, "");
}

#[test]
fn commands_and_warm_handlers_see_no_gpu_while_another_task_has_one() {
    let fleet = Daemons::with_flags(1, 1, "", &format!("{TWO_GPUS} {HANDLER}"));
    let look = "spadger run 'echo :$CUDA_VISIBLE_DEVICES #' ::: a; spadger run --handler h ::: a";
    fleet.script(look).assert(0, ":0,1\n:0,1\n");
    let asks = start_task(&fleet, "asks", "--need gpus=1");
    assert_eq!(seen_by(&fleet, "asks"), ":0");
    fleet.script(look).assert(0, ":\n:\n");
    end_task(&fleet, "asks", asks);
    fleet.script(look).assert(0, ":0,1\n:0,1\n");
}

#[test]
fn a_task_that_asks_for_a_gpu_waits_for_only_those_that_already_see_it() {
    let fleet = Daemons::with_flags(1, 1, "", TWO_GPUS);
    let declines = start_task(&fleet, "declines", "--need gpus=0");
    let early = start_task(&fleet, "early", "");
    assert_eq!([seen_by(&fleet, "declines"), seen_by(&fleet, "early")], [":", ":0,1"]);
    let asks = start_task(&fleet, "asks", "--need gpus=1");
    wait_until("the worker has heard of the task", || {
        (fleet.status().json()["workers"][0]["queued"] != 0).then_some(())
    });
    let late = start_task(&fleet, "late", "");
    assert_eq!([seen_by(&fleet, "late"), fleet.home.read("asks")], [":", ""]);

    end_task(&fleet, "early", early);
    assert_eq!(seen_by(&fleet, "asks"), ":0");
    for (name, run) in [("asks", asks), ("late", late), ("declines", declines)] {
        end_task(&fleet, name, run);
    }
}

#[test]
fn the_workers_of_up_share_out_the_gpus() {
    for (granted, flags) in [("CUDA_VISIBLE_DEVICES=0,1", ""), ("", "--resource gpus=2")] {
        let home = Home::new();
        let mut up = home.start_script(&format!(
            "{granted} exec spadger up --listen 127.0.0.1:0 --schedulers 1 --workers 3 --allow-commands {flags}"
        ));
        let hint = up.lines_until("spadger run").pop().unwrap();
        let run = hint.split(" echo").next().unwrap();
        let line = "-k --require name=worker-{} 'echo :${CUDA_VISIBLE_DEVICES-all} #' ::: 1 2 3";
        home.script(&format!("{run} {line}")).assert(0, ":0\n:1\n:\n");
    }
}
