use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion_cuda_kernels::Error;

/// The error of the kind that DataFusion itself would give.
pub(crate) fn from_device(error: Error) -> DataFusionError {
    match error {
        Error::Unavailable(message) => DataFusionError::Configuration(message),
        Error::TooLarge(_) | Error::StringsTooLarge(_) => {
            DataFusionError::ResourcesExhausted(error.to_string())
        }
        Error::Device(_) | Error::Lost(_) => DataFusionError::External(Box::new(error)),
        Error::Cancelled => DataFusionError::Execution(error.to_string()),
        Error::Arrow(error) => error.into(),
        Error::Evaluation(error) | Error::External(error) => match error.downcast() {
            Ok(error) => *error,
            Err(error) => match error.downcast::<ArrowError>() {
                Ok(error) => (*error).into(),
                Err(error) => DataFusionError::Execution(error.to_string()),
            },
        },
    }
}

/// For an error of DataFusion's on its way through device code.
pub(crate) fn to_device(error: DataFusionError) -> Error {
    Error::External(Box::new(error))
}

/// Whether the device is at fault, and not the query or its size.
pub(crate) fn is_device_failure(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::External(cause) if cause.is::<Error>())
}
