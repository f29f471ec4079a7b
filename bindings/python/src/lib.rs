//! The module `leaflog._native`. It passes requests and answers as text, and releases the GIL whenever it may wait.

/// The native part of the package. `_native.pyi` has its types.
#[pyo3::pymodule(name = "_native")]
mod native {
    use std::ffi::OsString;
    use std::time::Duration;

    use leaflog::bindings::{self, Step};
    use pyo3::IntoPyObjectExt;
    use pyo3::prelude::*;
    use pyo3::types::PyBytes;

    #[pyclass(frozen)]
    struct Handle(bindings::Handle);

    #[pymethods]
    impl Handle {
        #[new]
        fn new() -> Self {
            Self(bindings::Handle::default())
        }

        fn is_direct(&self) -> bool {
            self.0.is_direct()
        }

        /// It keeps the GIL, since getting that back from a busy thread would take a thousand times as long as the read.
        fn glance(&self, path: &str) -> Option<String> {
            self.0.glance(path)
        }

        fn run(&self, py: Python, request: &str) -> String {
            py.detach(|| self.0.run(request))
        }

        fn start(&self, request: String) -> Task {
            Task(bindings::Task::start(&self.0, request))
        }

        fn close(&self, py: Python) -> String {
            py.detach(|| self.0.close())
        }
    }

    #[pyclass(frozen)]
    struct Task(bindings::Task);

    #[pymethods]
    impl Task {
        /// The kind of the next step and what it has, or `None` if there is none within so many milliseconds.
        fn next(&self, py: Python, milliseconds: u64) -> PyResult<Py<PyAny>> {
            match py.detach(|| self.0.next(Duration::from_millis(milliseconds))) {
                None => Ok(py.None()),
                Some(Step::Output(bytes)) => ("output", PyBytes::new(py, &bytes)).into_py_any(py),
                Some(Step::WantsInput) => ("input", py.None()).into_py_any(py),
                Some(Step::Warning(message)) => ("warning", message).into_py_any(py),
                Some(Step::Done(answer)) => ("done", answer).into_py_any(py),
            }
        }

        fn give(&self, chunk: &[u8]) {
            self.0.give(chunk.into());
        }

        fn cancel(&self) {
            self.0.cancel();
        }
    }

    #[pyfunction]
    fn note_fork() {
        bindings::note_fork();
    }

    #[pyfunction]
    fn run_program(py: Python, arguments: Vec<OsString>) -> u8 {
        py.detach(|| leaflog::programs::script(arguments))
    }

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
