//! A scalar function whose body a Rust program has given in CUDA C++.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::DataType;
use itertools::Itertools;
use sha2::{Digest, Sha256};

use super::Uploader;
use crate::codegen::Sink;
use crate::column::{Repr, value_type};
use crate::device::{Device, DeviceMemoryPool, KernelSet, Stream};
use crate::error::{Error, Result, Unsupported};
use crate::expr::{Expr, Failure, Function};

/// A function of numbers, booleans and dates, which is null if any argument is.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct UserFunction {
    /// Its name in a kernel, which is made from its source.
    name: String,
    definition: Arc<str>,
    parameters: Vec<DataType>,
    result: DataType,
}

impl UserFunction {
    /// Checks the types, but does not compile `body`.
    pub fn new(parameters: &[(&str, DataType)], result: &DataType, body: &str) -> Result<Self> {
        let refuse = |why: String| Err(Error::External(why.into()));
        let is_plain = |own: &DataType| {
            own.is_integer()
                || matches!(
                    own,
                    DataType::Float32 | DataType::Float64 | DataType::Boolean | DataType::Date32
                )
        };
        if let Some(other) =
            parameters.iter().map(|(_, own)| own).chain([result]).find(|own| !is_plain(own))
        {
            return refuse(format!(
                "it may have only integers, floats, booleans and Date32, and not {other}"
            ));
        }
        let list =
            parameters.iter().map(|(name, own)| format!("{} {name}", Repr::of(own))).join(", ");
        if parameters.is_empty() || !body.contains("return") {
            return refuse("it needs a parameter and a return statement".into());
        } else if [body, &list].iter().any(|text| text.contains("#include") || text.contains('\0'))
        {
            return refuse("it may have no #include and no NUL byte".into());
        }
        let repr = Repr::of(result);
        let digest = Sha256::digest(format!("{repr}({list}){body}"));
        let name = format!("user_{:02x}", digest[..16].iter().format(""));
        let names = parameters.iter().map(|(name, _)| name).join(", ");
        // The second function has the form of one that can fail, which is called only for rows that need it.
        let definition = format!(
            "namespace user {{\nDEVICE {repr} {name}_body({list}) {{\n#line 1 \"body\"\n{body}\n#line 1 \"kernel\"\nreturn {{}};\n}}\n}}\n\
             DEVICE bool {name}({list}, {repr}& {name}_out) {{ return {name}_out = user::{name}_body({names}), true; }}\n"
        );
        let parameters = parameters.iter().map(|(_, own)| own.clone()).collect();
        Ok(Self { name, definition: definition.into(), parameters, result: result.clone() })
    }

    /// Returns a call of it.
    pub fn call(&self, args: &[Expr], result: &DataType) -> Result<Expr, Unsupported> {
        if !args.iter().map(Expr::data_type).eq(&self.parameters)
            || *value_type(result) != self.result
        {
            let given = args.iter().map(Expr::data_type).join(", ");
            let own = self.parameters.iter().join(", ");
            return Err(Unsupported::Expression(format!(
                "a CUDA body of ({own}) for arguments of ({given})"
            )));
        }
        let function = Function::new("user_function.cuh", &self.name).failing(Failure::Error);
        Ok(Function { definition: Some(self.definition.clone()), ..function }
            .of(args.to_vec(), self.result.clone()))
    }

    /// Builds the primitive that calls it, and fails with the compiler's message.
    pub fn check(&self, device: &'static Device) -> Result<()> {
        let nulls = RecordBatch::try_from_iter(
            self.parameters.iter().map(|own| ("", new_null_array(own, 1))),
        )?;
        let args = self
            .parameters
            .iter()
            .enumerate()
            .map(|(index, own)| Expr::column(index, own))
            .collect_vec();
        let call = self.call(&args, &self.result).expect("they are its own types");
        let stream = Stream::new(&DeviceMemoryPool::unlimited(device)?)?;
        let (rows, _) = Uploader::new(nulls.schema()).upload(&stream, &[nulls])?;
        let described = rows
            .describe(|describer| describer.nodes(&[call.bind(&rows.columns)]).map(Sink::Write))?;
        let sources = described.program.sequence().sources();
        KernelSet::of(device, sources.filter(|source| source.contains(&self.name))).build(|| {})
    }
}
