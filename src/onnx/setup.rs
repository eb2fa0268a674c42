//! What an operator is built from: a node's attributes and constant inputs.
//!
//! Reading an attribute takes it. Any that is left over is reported as lacking, so none can be ignored.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::Options;
use super::compile::{Compiler, Frame};
use super::plan::{Body, Source};
use super::proto::{Attribute, Kind};
use super::stored;
use super::value::Value;
use crate::error::{ErrorKind, Result};
use crate::lazy::DType;

pub struct Setup<'a, 'file> {
    pub(super) compiler: &'a mut Compiler<'file>,
    pub(super) frame: &'a Frame<'file>,
    pub(super) attributes: Vec<(&'file str, &'file Attribute)>,
    pub(super) inputs: Vec<Source>,
    pub(super) captured: &'a [(&'file str, Source)],
    pub(super) outputs: &'file [String],
    /// The operator's name.
    pub kind: &'static str,
    /// The version of its domain.
    pub opset: i64,
}

impl<'file> Setup<'_, 'file> {
    pub fn options(&self) -> &Options {
        self.compiler.options
    }

    /// Notes something that we cannot do. Loading goes on, to list all of those.
    pub fn lacks(&mut self, what: impl fmt::Display) {
        self.compiler.lacking.insert(format!("{} with {what}", self.kind));
    }

    pub fn has_input(&self, index: usize) -> bool {
        self.inputs.get(index).is_some_and(|input| !matches!(input, Source::Absent))
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn has_output(&self, index: usize) -> bool {
        self.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    pub fn constant(&self, index: usize) -> Option<Value> {
        self.inputs.get(index)?.constant().cloned()
    }

    /// Whether loading may compute this constant.
    pub fn affords(&mut self, constant: &Value) -> bool {
        self.compiler.pays_for(constant)
    }

    pub fn takes_phases(&self) -> bool {
        self.compiler.takes_phases
    }

    /// For a constant that the operator keeps in a form of its own. Calls lack the input, and the model lets go of it.
    pub fn release(&mut self, index: usize) {
        self.inputs.get_mut(index).into_iter().for_each(|input| *input = Source::Absent);
    }

    /// What `make` derives from a constant. It is made once for each `purpose`, however many nodes read the constant.
    pub fn shared<T: Any + Send + Sync>(
        &mut self,
        constant: &Value,
        purpose: &'static str,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let key = (constant.identity(), purpose);
        if let Some(known) = self.compiler.shared.get(&key).and_then(|(_, known)| known.clone().downcast().ok()) {
            return Ok(known);
        }
        let made = Arc::new(make()?);
        self.compiler.shared.insert(key, (constant.watch(), made.clone()));
        Ok(made)
    }

    pub fn attribute(&mut self, name: &str, kind: Kind) -> Result<Option<&'file Attribute>> {
        let Some(index) = self.attributes.iter().position(|(own, _)| *own == name) else { return Ok(None) };
        let (_, attribute) = self.attributes.swap_remove(index);
        ensure!(attribute.kind == kind as i32, BadFile: "the attribute {name} must be of the kind {kind:?}");
        Ok(Some(attribute))
    }

    pub fn maybe_int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, Kind::Int)?.map(|attribute| attribute.int))
    }

    pub fn int(&mut self, name: &str, default: i64) -> Result<i64> {
        Ok(self.maybe_int(name)?.unwrap_or(default))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.maybe_int(name)?.map_or(default, |number| number != 0))
    }

    /// A number of at least 1, which the node must have unless there is a default.
    pub fn count(&mut self, name: &str, default: Option<usize>) -> Result<usize> {
        required(name, self.maybe_count(name)?.or(default))
    }

    pub fn maybe_count(&mut self, name: &str) -> Result<Option<usize>> {
        let number = self.maybe_int(name)?;
        let is_sound = number.is_none_or(|number| (1..1 << 31).contains(&number));
        ensure!(is_sound, BadFile: "the attribute {name} must be at least 1, and below 2^31");
        Ok(number.map(|number| number as usize))
    }

    /// An integer of which we have only these values.
    pub fn only(&mut self, name: &str, known: &[i64]) -> Result<()> {
        if let Some(number) = self.maybe_int(name)?.filter(|number| !known.contains(number)) {
            self.lacks(format_args!("{name} = {number}"));
        }
        Ok(())
    }

    pub fn maybe_float(&mut self, name: &str) -> Result<Option<f32>> {
        Ok(self.attribute(name, Kind::Float)?.map(|attribute| attribute.float))
    }

    pub fn float(&mut self, name: &str, default: f32) -> Result<f32> {
        Ok(self.maybe_float(name)?.unwrap_or(default))
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, Kind::Ints)?.map(|attribute| attribute.ints.clone()))
    }

    pub fn floats(&mut self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok(self.attribute(name, Kind::Floats)?.map(|attribute| attribute.floats.clone()))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.attribute(name, Kind::Text)?.map(|attribute| String::from_utf8_lossy(&attribute.text).into()))
    }

    pub fn texts(&mut self, name: &str) -> Result<Option<Vec<String>>> {
        let texts = self.attribute(name, Kind::Texts)?.map(|attribute| &attribute.texts);
        Ok(texts.map(|texts| texts.iter().map(|text| String::from_utf8_lossy(text).into()).collect()))
    }

    /// What a text stands for. The first choice is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.text(name)? else { return Ok(choices[0].1) };
        let found = choices.iter().find(|(known, _)| *known == text);
        if found.is_none() {
            self.lacks(format_args!("{name} = {text:?}"));
        }
        Ok(found.unwrap_or(&choices[0]).1)
    }

    /// A type, of which 0 stands for none.
    pub fn dtype(&mut self, name: &str) -> Result<Option<DType>> {
        let dtype = self.maybe_int(name)?.filter(|&number| number != 0).map(stored::dtype_of);
        dtype.map(|dtype| self.or_lacking(dtype, DType::F32)).transpose()
    }

    pub fn tensor(&mut self, name: &str) -> Result<Option<Value>> {
        let Some(attribute) = self.attribute(name, Kind::Tensor)? else { return Ok(None) };
        let read = self.compiler.tensor(required(name, attribute.tensor.as_deref())?);
        self.or_lacking(read, Value::scalar(DType::I64, 0)).map(Some)
    }

    pub fn body(&mut self, name: &str) -> Result<Body> {
        let graph = self.attribute(name, Kind::Graph)?.and_then(|attribute| attribute.graph.as_deref());
        self.compiler.body(required(name, graph)?, self.captured, self.frame)
    }

    fn or_lacking<T>(&mut self, result: Result<T>, stand_in: T) -> Result<T> {
        match result {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.lacks(error);
                Ok(stand_in)
            }
            result => result,
        }
    }
}

pub fn required<T>(name: &str, attribute: Option<T>) -> Result<T> {
    attribute.ok_or_else(|| error!(BadFile: "the attribute {name} is missing"))
}
