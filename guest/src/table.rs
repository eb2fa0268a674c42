//! Tables of another library's functions.

/// Defines a struct of function pointers. The field `init` holds the function `ggml_init`.
macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($(#[$only:meta])? $name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        $(#[$doc])*
        pub struct $table {
            $($(#[$only])? pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            /// `find` gives the address of a symbol of a ggml. The error names the first that is missing.
            pub fn load(find: impl Fn(&str) -> Option<usize>) -> Result<Self, String> {
                let address = |name| find(name).ok_or_else(|| format!("it has no function {name}"));
                Ok(Self {
                    // SAFETY: every ggml that we accept declares the function so.
                    $($(#[$only])? $name: unsafe {
                        std::mem::transmute::<usize, unsafe extern "C" fn($($argument),*) $(-> $result)?>(
                            address(concat!("ggml_", stringify!($name)))?,
                        )
                    },)*
                })
            }
        }
    };
}
