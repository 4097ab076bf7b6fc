use datafusion::error::DataFusionError;
use datafusion_cuda_kernels::Error;

/// The error of the kind that DataFusion itself would give.
pub(crate) fn from_device(error: Error) -> DataFusionError {
    match error {
        Error::Unavailable(message) => DataFusionError::Configuration(message),
        Error::TooLarge(message) => DataFusionError::ResourcesExhausted(message),
        Error::Device(message) => DataFusionError::Execution(message),
        Error::Arrow(error) => error.into(),
        Error::Evaluation(error) => match error.downcast() {
            Ok(error) => *error,
            Err(error) => DataFusionError::Execution(error.to_string()),
        },
    }
}
