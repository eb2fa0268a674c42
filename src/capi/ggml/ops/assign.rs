//! Writing into a strided part of a tensor.
