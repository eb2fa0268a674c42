//! An ONNX model as C sees it, and what stands for one in a library without the feature `onnx`.

use std::ffi::{CStr, CString};
use std::path::Path;

use super::rs::onnx::OnnxPort;
use crate::error::Result;
use crate::lazy::Tensor;
#[cfg(feature = "onnx")]
use crate::onnx::{Length, Model, Options, Port};

#[cfg_attr(not(feature = "onnx"), expect(dead_code, reason = "nothing can be loaded"))]
pub enum Origin<'a> {
    Path(&'a Path),
    Bytes(&'a [u8]),
}

/// cbindgen:ignore
pub struct Loaded {
    #[cfg(feature = "onnx")]
    model: Model,
    pub(super) inputs: Vec<OnnxPort>,
    pub(super) outputs: Vec<OnnxPort>,
    /// What the ports point to.
    _texts: Vec<CString>,
}

#[cfg(feature = "onnx")]
fn described(port: &Port, texts: &mut Vec<CString>) -> OnnxPort {
    let mut kept = |text: &str| {
        texts.push(CString::new(text).unwrap_or_default());
        texts[texts.len() - 1].as_ptr()
    };
    let (mut shape, mut axis_names) = ([0; 8], [c"".as_ptr(); 8]);
    for (axis, length) in port.shape.iter().flatten().enumerate() {
        match length {
            Length::Fixed(len) => shape[axis] = *len as i64,
            Length::Dynamic(name) => (shape[axis], axis_names[axis]) = (-1, kept(name)),
        }
    }
    let n_axes = port.shape.as_ref().map_or(-1, |shape| shape.len() as i32);
    OnnxPort {
        name: kept(&port.name),
        r#type: port.dtype.map_or(-1, |dtype| dtype.number()),
        n_axes,
        shape,
        axis_names,
    }
}

#[cfg(feature = "onnx")]
impl Loaded {
    pub(super) fn new(origin: Origin, quantize: Option<&CStr>, rewrites: bool) -> Result<Self> {
        let mut options = Options::default().rewrites(rewrites);
        if let Some(name) = quantize {
            options = options.quantize(if name == c"int8" { c"i8" } else { name }.to_string_lossy().parse()?);
        }
        let model = match origin {
            Origin::Path(path) => Model::load_with(path, options)?,
            Origin::Bytes(bytes) => Model::from_bytes(bytes, options)?,
        };
        let mut texts = Vec::new();
        let [inputs, outputs] = [model.inputs(), model.outputs()]
            .map(|ports| ports.iter().map(|port| described(port, &mut texts)).collect());
        Ok(Self { model, inputs, outputs, _texts: texts })
    }

    pub(super) fn run(&self, inputs: &[(&CStr, &Tensor)], wanted: usize) -> Result<Vec<Tensor>> {
        ensure!(wanted <= self.outputs.len(), "the model has {} outputs, not {wanted}", self.outputs.len());
        let names: Vec<_> = inputs.iter().map(|(name, _)| name.to_string_lossy()).collect();
        self.model.run(&names.iter().zip(inputs).map(|(name, &(_, input))| (&**name, input)).collect::<Vec<_>>())
    }

    pub(super) fn rewrites(&self, kind: &CStr) -> usize {
        self.model.rewrites().iter().find(|(own, _)| own.as_bytes() == kind.to_bytes()).map_or(0, |&(_, count)| count)
    }
}

#[cfg(not(feature = "onnx"))]
impl Loaded {
    pub(super) fn new(_: Origin, _: Option<&CStr>, _: bool) -> Result<Self> {
        bail!(Unsupported: "this library was built without ONNX; set GGML_RS_ONNX, or the cargo feature `onnx`")
    }

    pub(super) fn run(&self, _: &[(&CStr, &Tensor)], _: usize) -> Result<Vec<Tensor>> {
        unreachable!("no model can be loaded")
    }

    pub(super) fn rewrites(&self, _: &CStr) -> usize {
        unreachable!("no model can be loaded")
    }
}
