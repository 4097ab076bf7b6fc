use std::path::Path;

use datafusion_cuda_sqllogic::{STOCK, script, test_device};

async fn run_folder(folder: &str, device: &str) {
    let files = script::files_at(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    assert!(!files.is_empty());
    for file in files {
        script::run_file(&file, device, false).await.unwrap_or_else(|error| panic!("{error}"));
    }
}

#[tokio::test]
async fn cases() {
    run_folder("files/cases", &test_device()).await;
}

#[tokio::test]
async fn operators() {
    run_folder("files/operators", &test_device()).await;
}

#[tokio::test]
async fn functions() {
    run_folder("files/functions", &test_device()).await;
}

#[tokio::test]
async fn recipes() {
    run_folder("files/recipes.slt", &test_device()).await;
}

#[tokio::test]
async fn the_files_hold_the_answers_of_stock() {
    run_folder("files", STOCK).await;
}
