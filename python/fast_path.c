/* rmcast._fast_path: a send or a receive that need not wait, at a fifth of the cost of a call
 * through cffi. Whatever fails here is tried again through cffi, which deals with waiting and with
 * errors. */
#define Py_LIMITED_API 0x030a0000
#include <Python.h>
#include <rmcast/rmcast.h>

/* A longer message is sent through cffi, which releases the GIL during the copy. */
enum { SEND_SIZE_MAX = 64 * 1024 };

typedef struct fast_path {
    PyObject base;
    rmc_channel_t *channel; /* NULL once it is closed */
    rmc_message_t *message;
    PyObject *acquire, *release; /* of the node's lock */
    PyObject *message_type; /* a tuple of the channel, the payload and the rmc_message_t's bytes */
} fast_path_t;

/* FastPath(address of the channel, acquire, release, message_type) */
static int init(PyObject *object, PyObject *arguments, PyObject *keywords)
{
    fast_path_t *self = (fast_path_t *)object;
    unsigned long long address;
    PyObject *acquire, *release, *message_type;

    (void)keywords;
    if (!PyArg_ParseTuple(arguments, "KOOO", &address, &acquire, &release, &message_type))
        return -1;
    self->channel = (rmc_channel_t *)(uintptr_t)address;
    self->acquire = Py_NewRef(acquire);
    self->release = Py_NewRef(release);
    self->message_type = Py_NewRef(message_type);
    return 0;
}

static void destroy(PyObject *object)
{
    fast_path_t *self = (fast_path_t *)object;
    PyTypeObject *type = Py_TYPE(object);

    rmc_message_free(self->message);
    Py_XDECREF(self->acquire);
    Py_XDECREF(self->release);
    Py_XDECREF(self->message_type);
    PyObject_Free(object);
    Py_DECREF(type);
}

static bool call(PyObject *function)
{
    PyObject *result = PyObject_CallNoArgs(function);

    Py_XDECREF(result);
    return result != NULL;
}

static bool read_tag(PyObject *number, rmc_tag_t *tag)
{
    unsigned long value = PyLong_AsUnsignedLong(number);

    *tag = (rmc_tag_t)value;
    if (value > UINT32_MAX)
        PyErr_Clear();
    return value <= UINT32_MAX;
}

/* send(data, tag) returns whether the message was sent. */
static PyObject *send_now(PyObject *object, PyObject *const *arguments, Py_ssize_t count)
{
    fast_path_t *self = (fast_path_t *)object;
    rmc_tag_t tag;

    if (count != 2 || !PyBytes_Check(arguments[0]) || PyBytes_Size(arguments[0]) > SEND_SIZE_MAX ||
        !read_tag(arguments[1], &tag))
        Py_RETURN_FALSE;
    if (!call(self->acquire))
        return NULL;
    int rc = rmc_send(self->channel, tag, PyBytes_AsString(arguments[0]),
                      (size_t)PyBytes_Size(arguments[0]), 0);
    return call(self->release) ? PyBool_FromLong(rc == 0) : NULL;
}

/* Takes the references to `data` and `head`, which may be NULL. */
static PyObject *make_message(PyObject *type, PyObject *channel, PyObject *data, PyObject *head)
{
    PyObject *made =
        data != NULL && head != NULL ? PyType_GenericAlloc((PyTypeObject *)type, 3) : NULL;

    if (made == NULL) {
        Py_XDECREF(data);
        Py_XDECREF(head);
        return NULL;
    }
    PyTuple_SetItem(made, 0, Py_NewRef(channel));
    PyTuple_SetItem(made, 1, data);
    PyTuple_SetItem(made, 2, head);
    return made;
}

/* receive(channel, tag) returns a message, or None. */
static PyObject *receive_now(PyObject *object, PyObject *const *arguments, Py_ssize_t count)
{
    fast_path_t *self = (fast_path_t *)object;
    rmc_tag_t tag;

    if (count != 2 || !read_tag(arguments[1], &tag))
        Py_RETURN_NONE;
    if (!call(self->acquire))
        return NULL;
    if (rmc_recv(self->channel, tag, NULL, &self->message, 0) != 0)
        return call(self->release) ? Py_NewRef(Py_None) : NULL;

    const rmc_message_t *message = self->message;
    PyObject *head = PyBytes_FromStringAndSize((const char *)message, sizeof *message);
    PyObject *data = PyBytes_FromStringAndSize(message->data, (Py_ssize_t)message->size);
    if (!call(self->release))
        Py_CLEAR(data);
    return make_message(self->message_type, arguments[0], data, head);
}

/* close() is called with the node's lock. */
static PyObject *forget(PyObject *object, PyObject *unused)
{
    (void)unused;
    ((fast_path_t *)object)->channel = NULL;
    Py_RETURN_NONE;
}

PyMODINIT_FUNC PyInit__fast_path(void);

PyMODINIT_FUNC PyInit__fast_path(void)
{
    static PyMethodDef methods[] = {
        {"send", (PyCFunction)(void (*)(void))send_now, METH_FASTCALL, NULL},
        {"receive", (PyCFunction)(void (*)(void))receive_now, METH_FASTCALL, NULL},
        {"close", forget, METH_NOARGS, NULL},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_init, init}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
    static PyType_Spec spec = {"rmcast._fast_path.FastPath", sizeof(fast_path_t), 0, 0, slots};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "rmcast._fast_path"};

    PyObject *module = PyModule_Create(&definition);
    PyObject *type = module != NULL ? PyType_FromSpec(&spec) : NULL;
    if (type == NULL || PyModule_AddObjectRef(module, "FastPath", type) != 0)
        Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
