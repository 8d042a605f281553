/// Makes a type the module's guest: `export!(MyDriver as Driver)` or `export!(MyPolicy as Policy)`.
/// Use it once in a crate. The guest takes its name and version from the crate.
#[macro_export]
macro_rules! export {
    ($guest:ty as Driver) => {
        $crate::__export_world!($guest, Driver, driver);
    };
    ($guest:ty as Policy) => {
        $crate::__export_world!($guest, Policy, policy);
    };
}

#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
#[macro_export]
macro_rules! __export_world {
    ($guest:ty, $kind:ident, $world:ident) => {
        const _: () = {
            struct WasdraCrate;
            impl $crate::wasm::Package for WasdraCrate {
                type Guest = $guest;
                const NAME: &'static str = ::core::env!("CARGO_PKG_NAME");
                const VERSION: &'static str = ::core::env!("CARGO_PKG_VERSION");
            }
            type WasdraExports = $crate::wasm::$world::Exports<WasdraCrate>;
    $crate::wasm::bindings::export!(WasdraExports with_types_in $crate::wasm::bindings);
            $crate::wasm::$world::bindings::export!(
                WasdraExports with_types_in $crate::wasm::$world::bindings
            );
        };
    };
}

// A native build exports nothing. It checks the trait, and keeps the guest from being dead code.
#[cfg(not(target_arch = "wasm32"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __export_world {
    ($guest:ty, $kind:ident, $world:ident) => {
        const _: fn() = || {
            fn exported<T: $crate::$kind>() {}
            exported::<$guest>();
        };
    };
}
