//! Finding a worker slow, and finding that it has recovered.

use super::*;

#[test]
fn three_rare_lengths_make_a_worker_slow_and_an_ordinary_one_clears_it() {
    let mut t = start();
    let s = scheduler(&mut t, "s1");
    submit(&mut t, terms(0), 0..60);
    let mut ids = submitted(&mut t).into_iter();
    let mut end = |t: &mut Transcript, worker, millis| {
        let outcome = Outcome {
            ran: Span::millis(millis),
            ..Outcome::bare(ids.next().unwrap(), Status::Succeeded)
        };
        t.hear(
            s.peer,
            ToClient::Outcomes {
                attachment: s.attachment,
                worker: Some(worker),
                outcomes: vec![outcome],
            },
        );
    };
    (0..30).for_each(|_| end(&mut t, W1, 100));
    [800, 800, 800, 700, 110].into_iter().for_each(|millis| end(&mut t, W2, millis));
    (0..13).for_each(|_| end(&mut t, W1, 100));
    t.skip_to_here();
    t.note("w2 has taken 800, 800, 800, 700 and 110 ms. Each is judged sixteen tasks later.");
    (0..3).for_each(|_| end(&mut t, W1, 100));
    t.check("slow_worker");
}
