//! A record that opens is written back so that it opens the same.

#![no_main]

use wasdra_fuzz::record::Record;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(record) = Record::decode(bytes) {
        let again = Record::decode(&record.encode().unwrap()).unwrap();
        assert_eq!(again.unknown.is_some(), record.unknown.is_some());
        assert_eq!((again.phase, again.uid()), (record.phase, record.uid()));
        assert_eq!(
            (&again.state, &again.cdi_ids),
            (&record.state, &record.cdi_ids)
        );
        assert!(again.bound.claim.devices().eq(record.bound.claim.devices()));
    }
});
