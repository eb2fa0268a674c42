//! The error that the whole core returns.

use std::fmt;

/// What can fail returns this.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
///
/// C: enum ggml_rs_error in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Nothing has gone wrong.
    None = 0,
    /// A shape, type, pointer or other argument breaks the function's contract.
    InvalidArgument = 1,
    /// An index or offset lies outside its tensor or buffer.
    OutOfRange = 2,
    /// A context or graph is full, or the system refused memory.
    OutOfMemory = 3,
    /// The request is well formed, but nothing here can serve it.
    Unsupported = 4,
    /// The system failed to read or write a file.
    Io = 5,
    /// A file is damaged or of another format.
    BadFile = 6,
    /// An operand is the result of an earlier call that failed.
    EarlierFailure = 7,
}

/// A kind and a message. Boxed, so that a `Result` fits in registers.
#[derive(Clone, Debug)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    #[doc(hidden)]
    #[cold]
    #[inline(never)]
    pub fn new(kind: ErrorKind, message: fmt::Arguments) -> Self {
        Self(Box::new((kind, message.to_string())))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// Puts `place` before the message.
    #[cold]
    pub fn context(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind(), format_args!("{place}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, format_args!("{error}"))
    }
}

/// `error!("…")` makes an `InvalidArgument` error, `error!(OutOfRange: "…")` one of another kind.
macro_rules! error {
    ($kind:ident: $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!($($message)+))
    };
    ($($message:tt)+) => { error!(InvalidArgument: $($message)+) };
}

/// Returns an [`error!`].
macro_rules! bail {
    ($($error:tt)+) => { return Err(error!($($error)+)) };
}

/// Returns an [`error!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => (),
            false => bail!($($error)+),
        }
    };
}
