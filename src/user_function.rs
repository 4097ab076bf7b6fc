//! Users' scalar functions that have a CUDA C++ body beside their Rust one.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use datafusion::prelude::SessionContext;
use datafusion_cuda_kernels::{Device, DeviceId, UserFunction};
use itertools::Itertools;

use crate::options::GpuOptions;
use crate::sealed::Sealed;

/// Registers scalar functions that run on the device too.
pub trait GpuFunctionExt: Sealed {
    /// Registers `udf`, and gives it a `body` in CUDA C++ over the named `parameters`. The device fuses that
    /// body into its kernels as it does a built-in function. The CPU runs the Rust one, so the two must agree.
    ///
    /// Parameters and the result may be integers, floats, booleans or `Date32`, which is an `int32_t` of
    /// days. If any argument is null, so is the result, and the body does not run. It may call the usual
    /// functions of `<cmath>`, but include nothing. A call with arguments of other types stays on the CPU.
    ///
    /// This compiles the body for the session's device, or for the host device if there is no GPU, and
    /// blocks meanwhile. It fails with the compiler's message. The body is native code that the process will
    /// run, so never take it from someone whom you would not let run a program.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use datafusion::arrow::array::AsArray;
    /// # use datafusion::arrow::datatypes::{DataType::Float64, Float64Type};
    /// # use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
    /// # use datafusion::prelude::SessionContext;
    /// use datafusion_cuda::{GpuFunctionExt, GpuSessionExt};
    ///
    /// let in_rust = Arc::new(|args: &[ColumnarValue]| {
    ///     let x = ColumnarValue::values_to_arrays(args)?.remove(0);
    ///     let y = x.as_primitive::<Float64Type>().unary::<_, Float64Type>(|x| 1.0 / (1.0 + (-x).exp()));
    ///     Ok(ColumnarValue::Array(Arc::new(y)))
    /// });
    /// let sigmoid = create_udf("sigmoid", vec![Float64], Float64, Volatility::Immutable, in_rust);
    ///
    /// let ctx = SessionContext::new().with_gpu()?;
    /// ctx.register_cuda_udf(sigmoid, &[("x", Float64)], "return 1.0 / (1.0 + exp(-x));")?;
    /// # datafusion::error::Result::<()>::Ok(())
    /// ```
    fn register_cuda_udf(
        &self,
        udf: ScalarUDF,
        parameters: &[(&str, DataType)],
        body: &str,
    ) -> Result<()>;
}

impl GpuFunctionExt for SessionContext {
    fn register_cuda_udf(
        &self,
        udf: ScalarUDF,
        parameters: &[(&str, DataType)],
        body: &str,
    ) -> Result<()> {
        let name = udf.name();
        if udf.signature().volatility == Volatility::Volatile {
            return plan_err!(
                "{name} cannot have a CUDA body, as the device may compute a value twice and it is volatile"
            );
        }
        let fields = parameters
            .iter()
            .map(|(name, data_type)| Arc::new(Field::new(*name, data_type.clone(), true)))
            .collect_vec();
        let args =
            ReturnFieldArgs { arg_fields: &fields, scalar_arguments: &vec![None; fields.len()] };
        let result = udf.return_field_from_args(args)?;
        let refused = |why: &dyn std::fmt::Display| {
            plan_datafusion_err!("the CUDA body of {name} was refused: {why}")
        };
        let on_device =
            UserFunction::new(parameters, result.data_type(), body).map_err(|why| refused(&why))?;
        let device = GpuOptions::of(self.copied_config().options()).open_device();
        // With no compiler at all, no query will run on a device either.
        if let Ok(device) = device.or_else(|_| Device::open(DeviceId::Host)) {
            on_device.check(device).map_err(|why| refused(&why))?;
        }
        self.register_udf(ScalarUDF::from(WithCudaBody { udf, on_device: Arc::new(on_device) }));
        Ok(())
    }
}

/// It is the user's function in all but its Rust type, by which the lowering knows it. It is never
/// simplified, as that would bypass the body.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct WithCudaBody {
    udf: ScalarUDF,
    pub on_device: Arc<UserFunction>,
}

impl ScalarUDFImpl for WithCudaBody {
    fn name(&self) -> &str {
        self.udf.name()
    }

    fn aliases(&self) -> &[String] {
        self.udf.aliases()
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        self.udf.schema_name(args)
    }

    fn short_circuits(&self) -> bool {
        self.udf.short_circuits()
    }

    fn with_updated_config(&self, config: &ConfigOptions) -> Option<ScalarUDF> {
        let udf = self.udf.inner().with_updated_config(config)?;
        Some(Self { udf, on_device: self.on_device.clone() }.into())
    }

    fn signature(&self) -> &Signature {
        self.udf.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.udf.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.udf.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.udf.return_field_from_args(args)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.udf.invoke_with_args(args)
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        self.udf.output_ordering(inputs)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.udf.documentation()
    }
}
