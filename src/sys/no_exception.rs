//! In place of `exception.rs` where nothing can be caught. A C++ exception on a helper thread ends the process.

pub enum Exception {}

pub fn catch(body: &dyn Fn()) -> Option<Exception> {
    body();
    None
}

impl Exception {
    pub fn rethrow(self) -> ! {
        match self {}
    }
}
