//! What each generation of ggml looks like. To serve a new one, add a row to [`GENERATIONS`].

use self::Word::{Any, OneOf, Zero};
use crate::abi::Tensor;

pub type Version = [u32; 3];

/// Holds from its version until the next row's.
pub struct Generation {
    pub since: Version,
    /// A build between two releases carries the earlier number, so it may have the next generation's layout.
    pub layouts: &'static [Layout],
    /// The ops that are new or have changed since the row before.
    pub rules: &'static [Rule],
}

/// The first version that no row describes.
const END: Version = [2, 0, 0];

/// Ops that 0.x has and 1.0 does not. Every other op of a known host is one of 1.0's, in the same order.
pub const RETIRED_OPS: [&str; 3] = ["ADD1", "DIAG_MASK_INF", "DIAG_MASK_ZERO"];
/// An op that hosts from August 2025 on have. Some ops had other meanings before.
pub const NEWEST_REQUIRED_OP: &str = "ADD_ID";

/// Ops that only name memory.
const VIEWS: &str = "NONE RESHAPE VIEW PERMUTE TRANSPOSE";

pub fn is_view(op: &str) -> bool {
    VIEWS.split(' ').any(|view| view == op)
}

#[rustfmt::skip]
pub const GENERATIONS: &[Generation] = &[
    // Until September 2025 the version was 0.0 and a count of commits.
    Generation { since: [0, 0, 0], layouts: &[API_1, API_1_OPTIMIZE, API_2], rules: &[
        rule(VIEWS, 1, &[Any; 4]),
        rule("DUP CONT SQR SQRT LOG SIN COS SUM SUM_ROWS MEAN ARGMAX REPEAT DIAG GET_REL_POS", 1, &[]),
        rule("ADD SUB MUL DIV CPY GET_ROWS OUT_PROD COUNT_EQUAL SSM_CONV", 2, &[]),
        rule("ADD_ID SET_ROWS", 3, &[]),
        rule("NORM RMS_NORM L2_NORM LEAKY_RELU WIN_UNPART", 1, &[Any]),
        rule("GROUP_NORM SCALE CLAMP PAD_REFLECT_1D", 1, &[Any; 2]),
        rule("ABS SGN NEG STEP TANH ELU RELU SIGMOID GELU GELU_QUICK GELU_ERF SILU HARDSWISH HARDSIGMOID EXP", 1, &[Any]),
        rule("REGLU GEGLU SWIGLU GEGLU_ERF GEGLU_QUICK", 2, &[Any, BOOL]),
        rule("SWIGLU_OAI", 2, &[Any, BOOL, Any, Any]),
        rule("MUL_MAT", 2, &[FULL_PRECISION]),
        rule("MUL_MAT_ID", 3, &[FULL_PRECISION]),
        rule("SOFT_MAX", 3, &[Any; 2]),
        rule("FLASH_ATTN_EXT", 5, &[Any, Any, Any, FULL_PRECISION]),
        rule("ROPE ROPE_BACK", 3, &rope(OneOf(&[0, 2, 8, 24]), Zero, Zero)),
        rule("ACC SET", 2, &[Any, Any, Any, Any, BOOL]),
        rule("CONCAT", 2, &[OneOf(&[0, 1, 2, 3])]),
        rule("ARGSORT", 1, &[BOOL]),
        rule("ARANGE", 0, &[Any; 3]),
        rule("ROLL", 1, &[Any; 4]),
        rule("WIN_PART", 1, &[Any; 3]),
        rule("ADD_REL_POS", 3, &[BOOL]),
        rule("IM2COL", 2, &[Any, Any, Any, Any, Any, Any, BOOL]),
        rule("CONV_2D CONV_2D_DW", 2, &[Any; 6]),
        rule("CONV_TRANSPOSE_1D", 2, &[Any, Zero, OneOf(&[1])]),
        rule("CONV_TRANSPOSE_2D", 2, &[Any]),
        rule("POOL_1D", 1, &[BOOL, Any, Any, Any]),
        rule("POOL_2D", 1, &[BOOL, Any, Any, Any, Any, Any, Any]),
        rule("UPSCALE", 1, &[OneOf(&[0, 1])]),
        rule("RWKV_WKV6", 6, &[]),
        rule("RWKV_WKV7", 7, &[]),
        rule("GATED_LINEAR_ATTN", 5, &[Any]),
        rule("SSM_SCAN", 7, &[]).adapted(scan_with_plain_groups),
    ] },
    Generation { since: [0, 9, 0], layouts: &[API_2], rules: &[
        rule("SSM_SCAN", 7, &[BOOL]).adapted(one_snapshot_by_default),
    ] },
    Generation { since: [0, 9, 5], layouts: &[API_2, API_2_ROWS], rules: &[
        rule("CUMSUM TOP_K", 1, &[]),
        rule("SOLVE_TRI", 2, &[]),
        rule("FILL EXPM1 SOFTPLUS FLOOR CEIL ROUND TRUNC", 1, &[Any]),
        rule("XIELU", 1, &[Any; 5]),
        rule("TRI", 1, &[OneOf(&[0, 1, 2, 3])]),
        rule("TIMESTEP_EMBEDDING", 1, &[Any; 2]),
        rule("PAD", 1, &[Any, Any, Any, Any, Any, Any, Any, Any, BOOL]),
        rule("IM2COL_3D", 2, &[Any; 10]),
        rule("CONV_3D", 2, &[Any; 12]),
        // 256 aligns the corners, and 512 antialiases.
        rule("UPSCALE", 1, &[OneOf(&[0, 1, 2, 256 + 1, 256 + 2, 512 + 1])]),
        rule("ROPE ROPE_BACK", 3, &rope(ROPE_MODE, Zero, Zero)),
    ] },
    // The op came in 0.9.7, but its state was transposed before the next release.
    Generation { since: [0, 9, 8], layouts: &[API_2, API_2_ROWS], rules: &[
        rule("GATED_DELTA_NET", 6, &[BOOL]).adapted(delta_net_with_flat_state),
    ] },
    Generation { since: [0, 10, 0], layouts: &[API_2_ROWS], rules: &[
        rule("MUL_MAT", 2, &[FULL_PRECISION, BOOL]),
    ] },
    Generation { since: [0, 15, 0], layouts: &[API_2_ROWS], rules: &[
        rule("GATED_DELTA_NET", 6, &[Any]).adapted(delta_net_with_flat_state),
    ] },
    Generation { since: [0, 20, 0], layouts: &[API_2_ROWS], rules: &[
        rule("SSM_SCAN", 7, &[Any]).adapted(one_snapshot_by_default),
        rule("COL2IM_1D", 1, &[Any; 3]),
        rule("LIGHTNING_INDEXER DSV4_HC_POST", 4, &[]),
        rule("DSV4_HC_COMB", 3, &[Any; 2]),
    ] },
    Generation { since: [0, 23, 0], layouts: &[API_2_ROWS, API_3], rules: &[
        rule("ROPE ROPE_BACK", 3, &rope(ROPE_MODE, Zero, Any)),
        rule("FLASH_ATTN_EXT", 5, &[Any, Any, Any, FULL_PRECISION, Any]),
        rule("SWIGLU_CLAMP", 2, &[Any, BOOL, Zero, Any]),
    ] },
    Generation { since: [0, 25, 3], layouts: &[API_2_ROWS, API_3, API_3_BATCHES], rules: &[
        rule("MUL_MAT", 2, &[PRECISION, BOOL, Zero, PRECISION]),
        rule("MUL_MAT_ID", 3, &[PRECISION, Zero, Zero, PRECISION]),
        rule("FLASH_ATTN_EXT", 5, &[Any, Any, Any, PRECISION, Any]),
        rule("DSV4_HC_PRE", 2, &[Any, BOOL]),
    ] },
    Generation { since: [0, 29, 0], layouts: &[API_3_BATCHES], rules: &[
        rule("FLASH_ATTN_EXT", 6, &[Any, Any, Any, PRECISION, Any]),
        rule("TOP_K_MASK", 5, &[]),
    ] },
    // Later 1.x releases only append ops, words and sources.
    Generation { since: [1, 0, 0], layouts: &[API_3_BATCHES], rules: &[
        rule("ROPE ROPE_BACK", 3, &rope(ROPE_MODE, BOOL, Any)),
    ] },
];

/// The rows up to the one for `version`, the oldest first. Empty for a version that is too new.
pub fn history(version: Version) -> &'static [Generation] {
    &GENERATIONS[..if version < END { GENERATIONS.partition_point(|row| row.since <= version) } else { 0 }]
}

/// What differs between the tables of slots of two hosts: how many slots they have, and the places of those we fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub api: i32,
    pub buffer_type_slots: usize,
    pub get_alignment: usize,
    pub buffer_slots: usize,
    pub clear: usize,
    pub backend_slots: usize,
    pub graph_compute: usize,
}

#[rustfmt::skip]
const API_1: Layout = Layout {
    api: 1, buffer_type_slots: 6, get_alignment: 2, buffer_slots: 9, clear: 7, backend_slots: 13, graph_compute: 10,
};
const API_1_OPTIMIZE: Layout = Layout { backend_slots: 14, ..API_1 };
const API_2: Layout = Layout { api: 2, ..API_1_OPTIMIZE };
/// With transfers of several rows, inserted mid-table.
const API_2_ROWS: Layout = Layout { buffer_slots: 11, clear: 9, backend_slots: 16, graph_compute: 12, ..API_2 };
const API_3: Layout = Layout { api: 3, buffer_type_slots: 8, get_alignment: 3, ..API_2_ROWS };
/// With transfers of several tensors.
const API_3_BATCHES: Layout = Layout { buffer_slots: 14, ..API_3 };

/// What we know of some ops. A unary or GLU node goes by the name of its function.
pub struct Rule {
    names: &'static str,
    sources: usize,
    /// The first words of the parameters. The others must be zero.
    words: &'static [Word],
    pub adapter: Option<Adapter>,
}

/// Rewrites a mirrored node into 1.0's form, or returns false. `spare` is room for a rewritten source.
pub type Adapter = fn(node: &mut Tensor, spare: &mut Tensor) -> bool;

#[derive(Clone, Copy)]
enum Word {
    Zero,
    Any,
    OneOf(&'static [i32]),
}

const BOOL: Word = OneOf(&[0, 1]);
const FULL_PRECISION: Word = OneOf(&[0, 10]);
const PRECISION: Word = OneOf(&[0, 10, 15, 20, 30, 40]);
const ROPE_MODE: Word = OneOf(&[0, 2, 8, 24, 40]);

const fn rope(mode: Word, keeps_fractions: Word, offset: Word) -> [Word; 16] {
    [Zero, Any, mode, keeps_fractions, Any, Any, Any, Any, Any, Any, Any, Any, Any, Any, Any, offset]
}

const fn rule(names: &'static str, sources: usize, words: &'static [Word]) -> Rule {
    Rule { names, sources, words, adapter: None }
}

impl Rule {
    const fn adapted(self, adapter: Adapter) -> Self {
        Self { adapter: Some(adapter), ..self }
    }

    /// The newest rule for the op called `name`.
    pub fn find(history: &'static [Generation], name: &str) -> Option<&'static Self> {
        history.iter().rev().flat_map(|row| row.rules).find(|rule| rule.names.split(' ').any(|own| own == name))
    }

    pub fn computes_nothing(&self) -> bool {
        self.names == VIEWS
    }

    /// Whether we know what every source and every word of `node` means.
    pub fn covers(&self, node: &Tensor) -> bool {
        let (known, unknown) = node.params.split_at(self.words.len());
        let allows = |(word, value): (&Word, &i32)| match word {
            Zero => *value == 0,
            Any => true,
            OneOf(values) => values.contains(value),
        };
        self.words.iter().zip(known).all(allows)
            && unknown.iter().all(|&value| value == 0)
            && node.sources[self.sources..].iter().all(|source| source.is_null())
    }
}

/// Word 0 is how many of the last states to keep. Hosts from before it existed leave it zero, and keep one.
fn one_snapshot_by_default(node: &mut Tensor, _: &mut Tensor) -> bool {
    node.params[0] = node.params[0].max(1);
    true
}

/// In August 2025 the heads took turns at the groups, and later each group served a run of heads. The version does not
/// tell which, so we take a scan only where the two agree.
fn scan_with_plain_groups(node: &mut Tensor, spare: &mut Tensor) -> bool {
    let groups = node.source(4).map(|b| b.shape[1]);
    groups == Some(1) && one_snapshot_by_default(node, spare)
}

/// Before word 0 existed, the state had any shape. Hosts that kept several states then, in the other order, compute
/// those nodes themselves.
fn delta_net_with_flat_state(node: &mut Tensor, spare: &mut Tensor) -> bool {
    if node.params[0] != 0 {
        return true;
    }
    let (Some(values), Some(state)) = (node.source(2), node.source(5)) else { return false };
    let [size, heads, _, sequences] = values.shape;
    let shape = [size, size, heads, sequences];
    let keeps_one =
        state.elements() == shape.iter().product() && node.elements() == values.elements() + state.elements();
    let packed = |shape: [i64; 4]| -> [usize; 4] {
        std::array::from_fn(|axis| state.strides[0] * shape[..axis].iter().product::<i64>() as usize)
    };
    let is_packed = (0..4).all(|axis| state.shape[axis] == 1 || state.strides[axis] == packed(state.shape)[axis]);
    *spare = Tensor { shape, strides: packed(shape), ..*state };
    (node.sources[5], node.params[0]) = (spare, 1);
    keeps_one && is_packed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(params: &[(usize, i32)]) -> Tensor {
        // SAFETY: zeros are a tensor without sources.
        let mut node: Tensor = unsafe { std::mem::zeroed() };
        params.iter().for_each(|&(word, value)| node.params[word] = value);
        node
    }

    fn covers(version: Version, op: &str, node: &Tensor) -> bool {
        Rule::find(history(version), op).is_some_and(|rule| rule.covers(node))
    }

    #[test]
    fn rows_are_in_order_and_end_before_version_2() {
        assert!(GENERATIONS.is_sorted_by(|a, b| a.since < b.since));
        assert_eq!(history([0, 0, 131]).len(), 1);
        assert_eq!(history([1, 7, 0]).len(), GENERATIONS.len());
        assert!(history([2, 0, 0]).is_empty());
    }

    #[test]
    fn a_word_or_source_counts_only_from_the_generation_that_has_it() {
        let offset = node(&[(15, 8)]);
        assert!(!covers([0, 12, 0], "ROPE", &offset) && covers([0, 27, 0], "ROPE", &offset));
        assert!(!covers([1, 0, 0], "ROPE", &node(&[(2, 4)])));
        assert!(covers([1, 3, 0], "SILU", &node(&[(0, 10)])) && !covers([1, 3, 0], "SILU", &node(&[(0, 10), (1, 1)])));
        let mut gathering = node(&[]);
        gathering.sources[5] = offset.as_ptr();
        assert!(!covers([0, 27, 0], "FLASH_ATTN_EXT", &gathering) && covers([0, 29, 0], "FLASH_ATTN_EXT", &gathering));
        assert!(!covers([0, 9, 7], "GATED_DELTA_NET", &node(&[])) && !covers([1, 0, 0], "CUSTOM", &node(&[])));
    }

    #[test]
    fn a_flat_state_is_reshaped_unless_it_holds_several() {
        let shaped = |shape: [i64; 4], strides| Tensor { shape, strides, ..node(&[]) };
        let values = shaped([4, 2, 5, 3], [4, 16, 32, 160]);
        for (kept, adapted) in [(1, true), (2, false)] {
            let state = shaped([32, kept, 3, 1], [4, 128, 128 * kept as usize, 384 * kept as usize]);
            let (mut delta, mut spare) = (shaped([8, 15 + 12 * kept, 1, 1], [0; 4]), node(&[]));
            (delta.sources[2], delta.sources[5]) = (values.as_ptr(), state.as_ptr());
            assert_eq!(delta_net_with_flat_state(&mut delta, &mut spare), adapted);
            if adapted {
                let state = delta.source(5).unwrap();
                assert_eq!((delta.params[0], state.shape, state.strides), (1, [4, 4, 2, 3], [4, 16, 64, 128]));
            }
        }
    }
}
