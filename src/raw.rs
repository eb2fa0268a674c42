//! Enum values as C hands them over: any integer, until checked.

use std::marker::PhantomData;

use crate::error::Result;

/// A `repr(C)` enum whose values C can supply. Implement it with `c_enum!`.
pub trait CEnum: Copy {
    /// What a message calls a value of this enum.
    const NOUN: &str;
    fn from_number(number: i32) -> Option<Self>;
    fn number(self) -> i32;
}

/// Stands for the enum `E` in every argument and field that C can write.
///
/// cbindgen:ignore
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Raw<E>(i32, PhantomData<E>);

impl<E: CEnum> Raw<E> {
    pub const fn new(number: i32) -> Self {
        Self(number, PhantomData)
    }

    pub const fn number(self) -> i32 {
        self.0
    }

    #[inline]
    pub fn get(self) -> Result<E> {
        E::from_number(self.0).ok_or_else(|| error!("{} is not a valid {}", self.0, E::NOUN))
    }
}

impl<E: CEnum> From<E> for Raw<E> {
    fn from(value: E) -> Self {
        Self::new(value.number())
    }
}

/// `c_enum!(Order, "sort order", [Asc, Desc])` implements [`CEnum`] and lists the variants in `Order::ALL`.
macro_rules! c_enum {
    ($name:ident, $noun:literal, [$($variant:ident),+ $(,)?]) => {
        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl $crate::raw::CEnum for $name {
            const NOUN: &str = $noun;

            #[inline]
            fn from_number(number: i32) -> Option<Self> {
                $(if number == Self::$variant as i32 { return Some(Self::$variant); })+
                None
            }

            #[inline]
            fn number(self) -> i32 {
                // The match fails to compile when a variant is missing from the list.
                match self {
                    $(Self::$variant)|+ => self as i32,
                }
            }
        }
    };
}
