/* Starts Python as a guest. cffi's own start would miss a virtual environment, change the
 * program's locale, and exit the process on a failure. */
#include <Python.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "internal.h"

static char problem[1024];

static void report(const char *python, const char *cause) {
  snprintf(problem, sizeof problem,
           "Cannot use the Python at '%s': %s. Set TOLKA_PYTHON to a Python %d.%d that has "
           "Tolka installed.",
           python, cause, PY_MAJOR_VERSION, PY_MINOR_VERSION);
}

/* Extension modules look for Python's symbols globally, and a dlopen of libtolka hides them. */
static void expose_python(void) {
  Dl_info library;
  if (dladdr(Py_GetVersion(), &library))
    dlopen(library.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
}

static PyStatus initialize(const char *python) {
  PyPreConfig early;
  PyPreConfig_InitPythonConfig(&early);
  early.configure_locale = 0;
  early.utf8_mode = 1;
  PyStatus status = Py_PreInitialize(&early);
  if (PyStatus_Exception(status)) return status;
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.configure_c_stdio = 0;
  config.install_signal_handlers = 0;
  status = PyConfig_SetBytesString(&config, &config.program_name, python);
  if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  return status;
}

static int imports(const char *name) {
  PyObject *module = PyImport_ImportModule(name);
  Py_XDECREF(module);
  PyErr_Clear();
  return module != NULL;
}

static void start(void) {
  if (Py_IsInitialized()) return;
  const char *python = getenv("TOLKA_PYTHON");
  if (!python || !*python) python = TOLKA_DEFAULT_PYTHON;
  if (access(python, X_OK)) {
    report(python, "there is no such program");
    return;
  }
  expose_python();
  struct sigaction interrupt;
  sigaction(SIGINT, NULL, &interrupt);
  PyStatus status = initialize(python);
  if (PyStatus_Exception(status)) {
    report(python, status.err_msg ? status.err_msg : "it did not start");
    return;
  }
  /* The first import of this module takes Ctrl-C, whatever the configuration says. */
  imports("_signal");
  sigaction(SIGINT, &interrupt, NULL);
  if (!imports("_cffi_backend") || !imports("tolka"))
    report(python, "it cannot import tolka and cffi");
  PyEval_SaveThread();
}

tolka_status start_python(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  return *problem ? fail(TOLKA_NO_RUNTIME, problem) : TOLKA_OK;
}
