//! The bound on pinned memory, and doing without it.

use datafusion_cuda_kernels::Error;

use super::*;

#[test]
#[ignore = "needs the simulator"]
fn copies_past_the_bound_are_pageable() {
    // The bound is half of the device's memory.
    in_child(&[("CUDA_SIM_MEMORY", &(32 * MIB).to_string())], || {
        let stream = stream_on(gpu(), None);
        let columns = [MIB; 20].map(|bytes| work::occupy(&stream, bytes));
        assert_eq!(simulator::counter(c"peak_pinned_bytes"), 16 * MIB);
        assert_eq!(simulator::counter(c"upload_pageable_bytes"), 4 * MIB);
        columns.into_iter().for_each(|pipeline| work::check_occupant(&stream, pipeline));
        assert_eq!(simulator::counter(c"download_pageable_bytes"), MIB);
    });
}

#[test]
#[ignore = "needs the simulator"]
fn queries_run_when_the_driver_pins_nothing_and_do_not_keep_asking() {
    let cases = ["2", "304"].map(|code| {
        [("CUDA_SIM_PIN_LIMIT", "0"), ("CUDA_SIM_PIN_ERROR", code), ("CUDA_SIM_CHECK_RACES", "1")]
    });
    in_children(&cases.each_ref().map(|case| case.as_slice()), |_| {
        let stream = stream_on(gpu(), None);
        let columns = [KIB; 50].map(|bytes| work::occupy(&stream, bytes));
        assert!(simulator::counter(c"pinned_allocations") < 10);
        columns.into_iter().for_each(|pipeline| work::check_occupant(&stream, pipeline));
        work::everything(&stream).unwrap();
    });
}

#[test]
#[ignore = "needs the simulator"]
fn idle_staging_gives_way_to_overflow() {
    let size = (16 * MIB).to_string();
    // The first case meets the driver's limit, and the second our own bound.
    let memory = (32 * MIB).to_string();
    in_children(&[&[("CUDA_SIM_PIN_LIMIT", &size)], &[("CUDA_SIM_MEMORY", &memory)]], |_| {
        work::occupy(&stream_on(gpu(), None), 12 * MIB);
        let stream = stream_on(gpu(), Some(MIB));
        let rows = work::occupy(&stream, 10 * MIB);
        assert_eq!(stream.memory_pool().take_overflow(), 10 * MIB);
        assert_eq!(simulator::counter(c"upload_pageable_bytes"), 10 * MIB);
        work::check_occupant(&stream, rows);
    });
}

#[test]
#[ignore = "needs the simulator"]
fn overflow_may_pass_the_bound_and_says_what_to_raise_at_the_drivers_limit() {
    let [memory, limit] = [8 * MIB, 16 * MIB].map(|bytes| bytes.to_string());
    in_child(&[("CUDA_SIM_MEMORY", &memory), ("CUDA_SIM_PIN_LIMIT", &limit)], || {
        let stream = stream_on(gpu(), None);
        let rows = work::occupy(&stream, 12 * MIB);
        let error = work::upload(&stream, work::WIDE..work::WIDE + MIB as i64).err().unwrap();
        assert!(
            matches!(&error, Error::TooLarge(why) if why.contains("no more to pin): raise")),
            "{error}"
        );
        work::check_occupant(&stream, rows);
    });
}
