//! Our quantizers in the place of a host's. Any ggml reads what they write.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use crate::attach;
use crate::core::{Core, TYPES};
use crate::host::{KnownTypes, generations_of};
use crate::report::{self, Announcement};
use crate::sys::Library;
use crate::trial::{Trial, Way};

pub type QuantizeChunk = unsafe extern "C" fn(c_int, *const f32, *mut c_void, i64, i64, i64, *const f32) -> usize;

functions!(Functions {
    get_type_traits(c_int) -> *const crate::abi::TypeTraits;
    quantize_init(c_int);
});

pub struct Quantizers {
    core: &'static Core,
    host: Functions,
    types: KnownTypes,
    is_prepared: [OnceLock<()>; TYPES],
    announcement: Announcement,
}

impl Quantizers {
    /// For the host whose `ggml_quantize_chunk` is in `base`, if we serve it. That needs no CPU backend.
    pub fn for_host(base: &Library) -> Option<Self> {
        let (name, version) = attach::identify(base);
        report::met_host();
        attach::is_wanted(base).ok().filter(|()| !Trial::is(Way::Host))?;
        generations_of(version).ok()?;
        let (host, core) = (Functions::load(|name| base.find(name)).ok()?, Core::get().ok()?);
        let announcement = Announcement::new("quantizes", format!("version {} quantizes for {name}", core.version()));
        let types = KnownTypes::new(host.get_type_traits, core);
        Some(Self { core, host, types, is_prepared: [const { OnceLock::new() }; _], announcement })
    }

    /// The core's function, if it takes rows of this type and length.
    ///
    /// # Safety
    /// `dtype` is one of the host's types.
    pub unsafe fn function(&self, dtype: c_int, row_len: i64, has_importance: bool) -> Option<QuantizeChunk> {
        let is_prepared = self.is_prepared.get(usize::try_from(dtype).ok()?).filter(|_| self.types.contains(dtype))?;
        // SAFETY: both libraries have this type.
        unsafe {
            let traits = &*(self.core.get_type_traits)(dtype);
            let lacks_importance = !has_importance && (self.core.quantize_requires_imatrix)(dtype);
            if !traits.is_quantized || row_len <= 0 || row_len % traits.block_len != 0 || lacks_importance {
                return None;
            }
            // The host's function builds its tables on the way, and the program may count on that for other calls.
            is_prepared.get_or_init(|| (self.host.quantize_init)(dtype));
        }
        self.announcement.make();
        Some(self.core.quantize_chunk)
    }
}
