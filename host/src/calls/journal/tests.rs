use futures::FutureExt;

use super::*;

fn driver() -> DriverName {
    "gpu.example.com".parse().unwrap()
}

fn open<'a>(journal: &'a Journal, driver: &'a DriverName, names: &[&str]) -> OpenCall<'a> {
    let claims = names.iter().map(|name| ClaimRef {
        uid: format!("uid-{name}").parse().unwrap(),
        namespace: "ns".into(),
        name: (*name).into(),
    });
    let claims: Vec<_> = claims.collect();
    journal.open(driver, Point::Prepare, "Prepare", &claims, &())
}

fn ids(calls: &[CallRecord]) -> Vec<u64> {
    calls.iter().map(|call| call.id).collect()
}

#[test]
fn counts_stay_exact_and_calls_in_flight_stay_listed_when_old_calls_are_dropped() {
    let (journal, driver) = (Journal::default(), driver());
    let _in_flight = open(&journal, &driver, &[]);
    for _ in 0..500 {
        open(&journal, &driver, &[]).answered(&(), &[]);
        open(&journal, &driver, &[]).failed("no");
        drop(open(&journal, &driver, &[]));
    }
    let read = journal.read(&CallFilter::default());
    let count = &read.counts[0];
    assert_eq!((count.calls, count.in_flight), (1501, 1));
    assert_eq!((count.ok, count.errors, count.abandoned), (500, 500, 500));
    assert_eq!((read.calls.len(), read.dropped), (MAX_CALLS, 501));
    assert_eq!(read.calls[0].outcome, Outcome::InFlight);
}

#[test]
fn the_journal_is_bounded_in_bytes_even_by_calls_in_flight() {
    let (journal, driver) = (Journal::default(), driver());
    let open = |bytes| journal.open(&driver, Point::Allocate, "A", &[], &"x".repeat(bytes));
    let open_calls: Vec<_> = (0..100).map(|_| open(15_000)).collect();
    assert!(journal.lock().bytes <= MAX_BYTES);
    drop(open_calls);
    open(20_000).answered(&(), &[]);
    let read = journal.read(&CallFilter::default());
    assert!((50..70).contains(&read.calls.len()));
    assert_eq!(read.counts[0].abandoned, 100);
    let request = read.calls.last().unwrap().request.get();
    assert_eq!(request, r#"{"truncatedBytes":20002}"#);
}

#[test]
fn a_claims_outcome_is_its_own() {
    let (journal, driver) = (Journal::default(), driver());
    open(&journal, &driver, &["a", "b"]).answered(&(), &[None, Some("no")]);
    let finds = |claim: &str, outcome| {
        let filter = CallFilter {
            claim: Some(claim.into()),
            outcome: vec![outcome],
            ..CallFilter::default()
        };
        !journal.read(&filter).calls.is_empty()
    };
    assert!(finds("a", Outcome::Ok) && finds("ns/b", Outcome::Error));
    assert!(!finds("uid-a", Outcome::Error) && !finds("uid-b", Outcome::Ok));
    assert!(!finds("other/a", Outcome::Ok));
}

#[test]
fn last_errors_leave_out_what_was_repeated_or_made_good() {
    let (journal, driver) = (Journal::default(), driver());
    open(&journal, &driver, &["a"]).failed("first");
    open(&journal, &driver, &["b"]).failed("mended");
    open(&journal, &driver, &["a"]).failed("again");
    open(&journal, &driver, &["b"]).answered(&(), &[None]);
    let _retry = open(&journal, &driver, &["a"]);
    assert_eq!(ids(&journal.last_errors(&CallFilter::default())), [3]);
}

#[test]
fn a_follower_gets_each_change_once() {
    let (journal, driver) = (Journal::default(), driver());
    let first = open(&journal, &driver, &[]);
    let mut follower = journal.follow(CallFilter::default());
    let mut news = || follower.next().now_or_never().map(|calls| ids(&calls));
    assert_eq!(news(), Some(vec![1]));
    assert_eq!(news(), None);
    let _second = open(&journal, &driver, &[]);
    assert_eq!(news(), Some(vec![2]));
    first.failed("no");
    assert_eq!(news(), Some(vec![1]));
}

/// Answers a call with one claim in each namespace, and with these errors.
fn answer(journal: &Journal, claims: &[(&str, Option<&str>)]) {
    let named = claims.iter().map(|(namespace, _)| ClaimRef {
        uid: "uid".parse().unwrap(),
        namespace: (*namespace).into(),
        name: "gpu".into(),
    });
    let (named, driver) = (named.collect::<Vec<_>>(), driver());
    let errors: Vec<_> = claims.iter().map(|(_, error)| *error).collect();
    journal
        .open(&driver, Point::Prepare, "Prepare", &named, &())
        .answered(&(), &errors);
}

/// The calls, those that went well and those that failed, if the journal can tell.
fn counted(journal: &Journal, namespace: &str, since: Option<u64>) -> Option<(u64, u64, u64)> {
    let filter = CallFilter {
        namespace: Some(namespace.into()),
        since,
        ..CallFilter::default()
    };
    let read = journal.read(&filter);
    read.check_counts(&filter).ok()?;
    Some(
        read.counts
            .first()
            .map_or((0, 0, 0), |row| (row.calls, row.ok, row.errors)),
    )
}

#[test]
fn narrowed_counts_are_exact_or_refused() {
    let journal = Journal::default();
    for _ in 0..1200 {
        answer(&journal, &[("a", None), ("a", None), ("b", Some("no"))]);
    }
    assert_eq!(counted(&journal, "a", None), Some((1200, 1200, 0)));
    assert_eq!(counted(&journal, "b", None), Some((1200, 0, 1200)));
    assert_eq!(counted(&journal, "c", None), Some((0, 0, 0)));
    assert_eq!(counted(&journal, "a", Some(200)), Some((1000, 1000, 0)));
    assert_eq!(counted(&journal, "a", Some(199)), None);

    (0..1100).for_each(|n| answer(&journal, &[(&format!("ns-{n}"), None)]));
    assert_eq!(counted(&journal, "a", None), Some((1200, 1200, 0)));
    assert_eq!(counted(&journal, "ns-1099", None), None);
    journal.reset();
    answer(&journal, &[("ns-1099", None)]);
    assert_eq!(counted(&journal, "ns-1099", None), Some((1, 1, 0)));
}

#[test]
fn a_reset_keeps_only_the_calls_in_flight() {
    let (journal, driver) = (Journal::default(), driver());
    let waiting = open(&journal, &driver, &["a"]);
    open(&journal, &driver, &["b"]).failed("no");
    journal.reset();
    let read = journal.read(&CallFilter::default());
    assert_eq!(
        (ids(&read.calls), read.last_id, read.dropped),
        (vec![1], 2, 0)
    );
    waiting.answered(&(), &[None]);
    assert_eq!(counted(&journal, "ns", None), Some((1, 1, 0)));
}
