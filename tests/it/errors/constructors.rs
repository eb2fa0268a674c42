//! The exports that build nodes, in a form that a [`Script`] can call.

use ggml::capi::ggml::context::*;
use ggml::capi::ggml::ops::{
    assign::*, attention::*, attention_back::*, binary::*, conv::*, copy::*, custom::*, deepseek::*, delta_net::*,
    generate::*, glu::*, im2col::*, index::*, loss::*, matmul::*, norm::*, optimizer::*, pad::*, pool::*, reduce::*,
    repeat::*, resize::*, rope::*, rwkv::*, softmax::*, solve::*, sort::*, ssm::*, unary::*, view::*, window::*,
};
use ggml::capi::rs::slice::*;
use ggml::tensor::{ContextPtr, TensorPtr};

use super::script::Script;

pub type Constructor = (&'static str, fn(ContextPtr, &mut Script) -> TensorPtr);

/// Each line has a blank for each argument after the context, and the functions that take so many.
macro_rules! constructors {
    ($($arguments:tt $($name:ident)+;)+) => { &[$($((stringify!($name), constructors!(@call $name $arguments)),)+)+] };
    (@call $name:ident [$($blank:tt)+]) => {
        // SAFETY: the script's tensors are live, and its arrays have the four items that these functions read.
        |ctx, script| unsafe { $name(ctx, $({ let $blank: (); script.draw() }),+) }
    };
}

pub const CONSTRUCTORS: &[Constructor] = constructors! {
    [_] ggml_dup ggml_dup_inplace ggml_cont ggml_diag ggml_reglu ggml_reglu_swapped ggml_geglu ggml_geglu_swapped
        ggml_swiglu ggml_swiglu_swapped ggml_geglu_erf ggml_geglu_erf_swapped ggml_geglu_quick
        ggml_geglu_quick_swapped ggml_sum ggml_sum_rows ggml_cumsum ggml_mean ggml_argmax ggml_soft_max
        ggml_soft_max_inplace ggml_sqr ggml_sqr_inplace ggml_sqrt ggml_sqrt_inplace ggml_log ggml_log_inplace
        ggml_sin ggml_sin_inplace ggml_cos ggml_cos_inplace ggml_abs ggml_abs_inplace ggml_sgn ggml_sgn_inplace
        ggml_neg ggml_neg_inplace ggml_step ggml_step_inplace ggml_tanh ggml_tanh_inplace ggml_elu ggml_elu_inplace
        ggml_relu ggml_relu_inplace ggml_sigmoid ggml_sigmoid_inplace ggml_gelu ggml_gelu_inplace ggml_gelu_erf
        ggml_gelu_erf_inplace ggml_gelu_quick ggml_gelu_quick_inplace ggml_silu ggml_silu_inplace ggml_hardswish
        ggml_hardsigmoid ggml_exp ggml_exp_inplace ggml_expm1 ggml_expm1_inplace ggml_softplus ggml_softplus_inplace
        ggml_floor ggml_floor_inplace ggml_ceil ggml_ceil_inplace ggml_round ggml_round_inplace ggml_trunc
        ggml_trunc_inplace ggml_transpose ggml_dup_tensor ggml_view_tensor ggml_rs_flatten;
    [_ _] ggml_add ggml_add_inplace ggml_sub ggml_sub_inplace ggml_mul ggml_mul_inplace ggml_div ggml_div_inplace
        ggml_conv_2d_sk_p0 ggml_conv_2d_s1_ph ggml_cpy ggml_cast ggml_cont_1d ggml_sleep ggml_dsv4_hc_pre ggml_tri
        ggml_fill ggml_fill_inplace ggml_reglu_split ggml_geglu_split ggml_swiglu_split ggml_geglu_erf_split
        ggml_geglu_quick_split ggml_get_rows ggml_cross_entropy_loss ggml_mul_mat ggml_out_prod ggml_norm
        ggml_norm_inplace ggml_rms_norm ggml_rms_norm_inplace ggml_l2_norm ggml_l2_norm_inplace ggml_count_equal
        ggml_repeat ggml_repeat_back ggml_argsort ggml_argsort_top_k ggml_top_k ggml_ssm_conv ggml_scale
        ggml_scale_inplace ggml_silu_back ggml_sigmoid_back ggml_unary ggml_unary_inplace ggml_reshape
        ggml_reshape_1d ggml_win_part;
    [_ _ _] ggml_set_1d ggml_set_1d_inplace ggml_add_cast ggml_add_id ggml_conv_transpose_2d_p0 ggml_cont_2d
        ggml_dsv4_hc_pre_gated ggml_arange ggml_timestep_embedding ggml_glu ggml_glu_split ggml_swiglu_clamp
        ggml_get_rows_back ggml_set_rows ggml_cross_entropy_loss_back ggml_mul_mat_id ggml_group_norm
        ggml_group_norm_inplace ggml_rms_norm_back ggml_opt_step_sgd ggml_pad_reflect_1d ggml_concat ggml_upscale
        ggml_scale_bias ggml_scale_bias_inplace ggml_clamp ggml_clamp_inplace ggml_leaky_relu ggml_reshape_2d
        ggml_view_1d ggml_get_rel_pos ggml_add_rel_pos ggml_add_rel_pos_inplace;
    [_ _ _ _] ggml_set_2d ggml_set_2d_inplace ggml_conv_1d_ph ggml_conv_1d_dw_ph ggml_cont_3d ggml_lightning_indexer
        ggml_dsv4_hc_post ggml_swiglu_oai ggml_col2im_1d ggml_rope ggml_rope_inplace ggml_soft_max_ext
        ggml_soft_max_ext_inplace ggml_soft_max_ext_back ggml_soft_max_ext_back_inplace ggml_reshape_3d
        ggml_win_unpart;
    [_ _ _ _ _] ggml_flash_attn_back ggml_conv_1d ggml_conv_1d_dw ggml_conv_transpose_1d ggml_cont_4d
        ggml_dsv4_hc_comb ggml_opt_step_adamw ggml_pad ggml_pad_circular ggml_roll ggml_pool_1d ggml_repeat_4d
        ggml_solve_tri ggml_top_k_mask ggml_xielu ggml_reshape_4d ggml_view_2d ggml_permute ggml_new_tensor_4d;
    [_ _ _ _ _ _] ggml_acc ggml_acc_inplace ggml_set ggml_set_inplace ggml_interpolate ggml_rwkv_wkv6
        ggml_gated_linear_attn;
    [_ _ _ _ _ _ _] ggml_flash_attn_ext ggml_gated_delta_net ggml_rwkv_wkv7 ggml_view_3d;
    [_ _ _ _ _ _ _ _] ggml_flash_attn_ext_rows ggml_conv_2d ggml_conv_2d_dw ggml_conv_2d_dw_direct
        ggml_conv_2d_direct ggml_pool_2d ggml_ssm_scan;
    [_ _ _ _ _ _ _ _ _] ggml_pad_ext ggml_pad_ext_circular ggml_pool_2d_back ggml_view_4d;
    [_ _ _ _ _ _ _ _ _ _] ggml_im2col ggml_im2col_back;
    [_ _ _ _ _ _ _ _ _ _ _ _] ggml_conv_3d ggml_rope_ext ggml_rope_ext_inplace ggml_rope_ext_back;
    [_ _ _ _ _ _ _ _ _ _ _ _ _] ggml_im2col_3d ggml_rope_multi ggml_rope_multi_inplace ggml_rope_multi_back;
    [_ _ _ _ _ _ _ _ _ _ _ _ _ _] ggml_conv_3d_direct;
};

/// Functions that take an array with its length.
pub const SLICES: &[Constructor] = &[
    // SAFETY: the script has four ranges.
    ("ggml_rs_slice", |ctx, s| unsafe { ggml_rs_slice(ctx, s.draw(), s.below(5) as i32, s.draw()) }),
    // SAFETY: as above.
    ("ggml_rs_set_slice", |ctx, s| unsafe { ggml_rs_set_slice(ctx, s.draw(), s.below(5) as i32, s.draw(), s.draw()) }),
    // SAFETY: as above.
    ("ggml_rs_set_slice_inplace", |ctx, s| unsafe {
        ggml_rs_set_slice_inplace(ctx, s.draw(), s.below(5) as i32, s.draw(), s.draw())
    }),
];

/// Each function has a blank for each argument after the node.
macro_rules! setters {
    ($([$($blank:tt)+] $name:ident;)+) => {
        &[$((stringify!($name), |_, script| {
            // SAFETY: the script's tensors are live.
            script.with_latest(|node, script| _ = unsafe { $name(node, $({ let $blank: (); script.draw() }),+) })
        })),+]
    };
}

/// Functions that change a node. They return that node.
pub const SETTERS: &[Constructor] = setters! {
    [_] ggml_soft_max_add_sinks;
    [_] ggml_flash_attn_ext_add_sinks;
    [_] ggml_flash_attn_ext_set_n_kv_max;
    [_] ggml_mul_mat_set_hint;
    [_ _] ggml_prec_set_src;
    [_] ggml_rope_set_offset;
};
