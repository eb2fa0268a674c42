//! Names the kinds of step, the engines and the ways of working in place. The whole-graph test fails unless its networks
//! reach every one, so a new fast path gets a name here.

macro_rules! paths {
    ($($(#[doc = $doc:literal])* $path:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Path {
            $($(#[doc = $doc])* $path,)+
        }

        #[cfg(test)]
        impl Path {
            pub const ALL: &[Self] = &[$(Self::$path),+];
        }
    };
}

paths! {
    // Steps.
    Chain,
    ProductWithTail,
    GatedProduct,
    ConvolutionWithTail,
    ConvolutionWithoutPatches,
    GroupNormWithTail,
    Siblings,
    EarlyResult,
    /// Something wrote its operands before its turn.
    LostEarlyResult,
    RestoredWeights,
    KeptPlan,
    ChangedGraph,

    // Epilogues.
    Scale,
    TwoAddends,
    Activation,
    /// A node of the tail has other memory than the one before it.
    MovedResult,

    // Results that lie on operands.
    TermInPlace,
    CopiedOperand,
    StagedOperand,
    RefusedFusion,
    RowsInPlace,
    SmallSliceInPlace,
    PlainPiecesInPlace,
    ConvertedPiecesInPlace,
    CopiedRowSource,
    OverlappingCopy,
    UpdatedElements,

    // Matrix products.
    FloatDots,
    FloatPanels,
    Bf16Panels,
    ColumnsAsLanes,
    RepackedDirect,
    RepackedPanels,
    MappedDirect,
    MappedRows,
    MappedRowsBySeveral,
    AlongRows,
    AlongRowsByTwo,
    MappedPanels,
    /// More than four columns at once.
    WidePass,
    SeveralPasses,
    FoldedScales,
    LookedUpBytes,
    LookedUpHalves,
    TwoChains,
    RestoredStrips,
    TwoStrips,
    /// A tile applies the addends of the epilogue.
    AddedInTiles,
    UnpackedInputs,
    GatheredInputs,
    SharedInputs,
    SeveralBands,
    PartsOfTheDepth,
    Routed,
    NoExpert,
    Hadamard,
    SummedRows,

    // Those of a single token.
    FloatToken,
    RepackedToken,
    MappedToken,
    RoutedToken,
    SiblingsOfToken,
    TokenTermInPlace,

    // Convolutions and pooling.
    DirectConvolution,
    ScaledConvolution,
    PlanesInPlace,
    /// By tiles of one strip.
    SpreadPlanes,
    DottedPlaces,
    PrivateWinograd,
    SharedWinograd,
    /// Winograd's method would have lost precision in them.
    DoubtedTiles,
    FlatDepthwise,
    StagedDepthwise,
    DepthwiseByPixels,
    StagedMaximum,
    SweptPooling,
    UnpooledSquares,
    TiledPatches,

    // Others.
    StreamedAttention,
    /// Rows that would take tiles at some level, were the cache short.
    StreamedLongCache,
    StreamedBlocks,
    StagedCache,
    TiledAttention,
    CacheAsHalves,
    KeysAsPairs,
    /// All queries have the same row of the mask.
    SharedMask,
    RememberedRope,
    StateMovedByFirstToken,
    InsertedTopK,
    SelectedTopK,
}

#[cfg(test)]
static TAKEN: [std::sync::atomic::AtomicBool; Path::ALL.len()] =
    [const { std::sync::atomic::AtomicBool::new(false) }; _];

impl Path {
    /// Records that the code has come this way. Outside the tests it does nothing.
    #[inline(always)]
    pub fn note(self) {
        #[cfg(test)]
        if !self.was_taken() {
            TAKEN[self as usize].store(true, std::sync::atomic::Ordering::Relaxed);
        }
    }

    #[inline(always)]
    pub fn note_if(self, is_taken: bool) {
        if is_taken {
            self.note();
        }
    }

    /// By any thread of this process.
    #[cfg(test)]
    pub fn was_taken(self) -> bool {
        TAKEN[self as usize].load(std::sync::atomic::Ordering::Relaxed)
    }
}
