//! Helpers, played natively. `wasm::helper` is the real twin.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::imports::CALL;
use crate::Value;
use crate::helper::{CallError, ErrorKind};

type Method = Box<dyn FnMut(&Value) -> Result<Value, ErrorKind>>;

#[derive(Default)]
struct Listening {
    methods: BTreeMap<String, Method>,
    calls: Vec<(String, Value)>,
}

thread_local!(static HELPERS: RefCell<BTreeMap<String, Listening>> = RefCell::default());

/// A made-up helper for this thread's test. [`helper`](crate::helper) has an example.
#[derive(Debug, Clone)]
pub struct FakeHelper(String);

impl FakeHelper {
    /// Starts a helper with no methods at `socket`, in place of any earlier one.
    pub fn at(socket: &str) -> Self {
        HELPERS.with_borrow_mut(|helpers| helpers.insert(socket.into(), Listening::default()));
        Self(socket.into())
    }

    /// Sets how a method answers a request, or how it fails. Any other method is refused with 404.
    pub fn method(
        self,
        name: &str,
        answer: impl FnMut(&Value) -> Result<Value, ErrorKind> + 'static,
    ) -> Self {
        self.with(|helper| helper.methods.insert(name.into(), Box::new(answer)));
        self
    }

    /// The method and request of each call that has reached the helper.
    pub fn calls(&self) -> Vec<(String, Value)> {
        self.with(|helper| helper.calls.clone())
    }

    /// Ends the helper, so that calls find it unavailable.
    pub fn stop(self) {
        HELPERS.with_borrow_mut(|helpers| helpers.remove(&self.0));
    }

    fn with<T>(&self, work: impl FnOnce(&mut Listening) -> T) -> T {
        HELPERS.with_borrow_mut(|helpers| work(helpers.entry(self.0.clone()).or_default()))
    }
}

pub(crate) fn call(
    socket: &str,
    method: &str,
    request: &str,
    _: Option<u32>,
) -> Result<String, CallError> {
    let fail = |kind, cause: &str| CallError::new(kind, socket, method, cause);
    if !is_allowed(socket, method) {
        return Err(fail(
            ErrorKind::Denied,
            "no `helpers` grant lets this call use the method",
        ));
    }
    let request: Value = serde_json::from_str(request)
        .map_err(|error| fail(ErrorKind::Other, &error.to_string()))?;
    HELPERS.with_borrow_mut(|helpers| {
        let helper = helpers.get_mut(socket);
        let helper =
            helper.ok_or_else(|| fail(ErrorKind::Unavailable, "no helper listens there"))?;
        helper.calls.push((method.into(), request.clone()));
        let answer = match helper.methods.get_mut(method) {
            Some(answer) => answer(&request),
            None => Err(ErrorKind::Refused(404)),
        };
        let answer =
            answer.map_err(|kind| fail(kind, &format!("the fake helper says {kind:?}")))?;
        Ok(answer.to_string())
    })
}

fn is_allowed(socket: &str, method: &str) -> bool {
    CALL.with_borrow(|call| {
        let Some(call) = call else { return true };
        let has = |list: &Value| {
            list.as_array()
                .into_iter()
                .flatten()
                .any(|name| name == method)
        };
        let grants = call.optional_grants.get("helpers").into_iter().flatten();
        grants
            .filter(|grant| grant["socket"] == socket)
            .any(|grant| has(&grant["reads"]) || call.may_change && has(&grant["changes"]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::helper::Helper;
    use crate::prelude::*;
    use crate::testing::TestHost;

    /// Calls its method in both `discover` and `prepare`.
    #[derive(serde::Deserialize)]
    struct Caller {
        method: String,
    }

    impl Driver for Caller {
        fn describe(&self) -> Result<Description> {
            Ok(Description::new().grants(Grants::new().helper("/s", &["get"], &["set"])))
        }

        fn discover(&self, _: &Context) -> Result<Inventory> {
            Helper::at("/s").call::<Value>(&self.method, &json!(1))?;
            Ok(Inventory::new())
        }

        fn prepare(&self, context: &Context, _: &Claim) -> Result<Prepared> {
            self.discover(context).map(|_| Prepared::new())
        }
    }

    #[test]
    fn a_change_passes_only_in_prepare_and_an_ungranted_method_never() -> Result<()> {
        let mut helper = FakeHelper::at("/s");
        for (method, passes) in [
            ("get", [true, true]),
            ("set", [false, true]),
            ("wipe", [false, false]),
        ] {
            helper = helper.method(method, |_| Ok(Value::Null));
            let mut host = TestHost::<Caller>::new(json!({ "method": method }))?;
            let passed = [
                host.discover().is_ok(),
                host.prepare(&Claim::of([])).is_ok(),
            ];
            assert_eq!(passed, passes, "{method}");
        }
        assert_eq!(
            helper.calls(),
            ["get", "get", "set"].map(|method| (method.to_owned(), json!(1)))
        );
        Ok(())
    }

    #[test]
    fn only_a_helper_that_is_away_or_busy_is_worth_a_retry() -> Result<()> {
        let host = TestHost::<Caller>::new(json!({ "method": "get" }))?;
        for (status, retry) in [(503, true), (500, false)] {
            FakeHelper::at("/s").method("get", move |_| Err(ErrorKind::Refused(status)));
            assert_eq!(host.discover().unwrap_err().retry, retry);
        }
        FakeHelper::at("/s").stop();
        assert!(host.discover().unwrap_err().retry);
        Ok(())
    }
}
