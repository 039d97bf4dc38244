/*
 * What the executor's files share. Everything here is under executor->lock unless it says not.
 *
 * Locks are taken in this order: a connection's turn, or the shim's lock on the direct route; then
 * executor->lock; then any one of owner_lock, an outbox's and the output's.
 */
#pragma once

#include "crane/base/addresses.h"
#include "crane/base/list.h"
#include "crane/base/map.h"
#include "crane/base/opencl.h"
#include "crane/base/system.h"
#include "proxy/executor/core/api.h"

/* There is no loader in between: each of a driver's objects starts with its dispatch table. */
#define DRIVER(object) (*(const cl_icd_dispatch *const *)(object))
#define CL(function, object, ...) DRIVER(object)->function(object, ##__VA_ARGS__)
#define CL_GET(function, object, param, result)                                                    \
    CL(function, object, param, sizeof(result), &(result), NULL)

/* A function of an extension, or NULL. A driver may return one that its device does not support. */
#define EXTENSION(device, function)                                                                \
    ((function##_fn)CL(clGetExtensionFunctionAddressForPlatform, (device)->platform, #function))

struct device {
    cl_platform_id platform;
    cl_device_id id;
    cl_device_type type;
    cl_ulong memory;
    unsigned version;  /* 120 for OpenCL 1.2 */
    unsigned position; /* on its platform */
    char *name, *platform_name, *identity;
};

enum kind {
    KIND_CONTEXT,
    KIND_QUEUE,
    KIND_MEMORY,
    KIND_SAMPLER,
    KIND_BUILD,
    KIND_FUNCTION,
    KIND_RESERVATION,
};

/* The table holds one reference. Children and running jobs hold the others. */
struct object {
    enum kind kind;
    unsigned references;
    uint64_t id;
    struct object *parent;
    void (*destroy)(struct executor *executor, struct object *object);
};

/* See staging.h. */
struct pinned {
    struct list blocks;
    size_t count;           /* with those that are being pinned */
    cl_command_queue queue; /* for mapping them, with nothing else to wait for */
    int64_t retry_at;
};

struct context {
    struct object object;
    cl_context handle;
    const struct device *device; /* the first */
    cl_command_queue own_queue;  /* in order, for Crane's own commands */
    uint64_t settled;            /* the app's commands up to this version have finished */
    /* PoCL's basic device deadlocks, or does not wait, for another device's unfinished event. */
    bool orders_on_host;
    bool shares_host_memory; /* all of its devices do */
    bool discrete;           /* any of them is */
    struct pinned pinned;
    /* As a memory's guard, for SVM and for all that are no larger than a chunk. */
    cl_event common_guard;
    uint64_t last_serial;

    /* See svm.h. */
    bool takes_any_address;
    struct list svm;
    uint64_t svm_changes; /* counts those to the list, and to its addresses */
    uint64_t launched;    /* the version of the last launch, which may have written all of it */
};

struct queue {
    struct object object;
    struct node node;
    struct context *context;
    cl_command_queue handle;
    cl_command_queue_properties properties;
    uint64_t version;  /* of its last command */
    uint64_t finished; /* a wait has shown that its commands up to this version have ended */
    struct list pending;
    struct node busy; /* on executor->busy_queues, while it has any */
    size_t pending_count, credit;
    cl_event marker; /* activity.c's, after the commands up to `marked` */
    uint64_t marked;
    uint64_t barrier; /* out of order: the event of the newest */
};

struct memory {
    struct object object;
    struct node node;
    struct context *context;
    struct memory *root; /* owns the storage; may be this one */
    cl_mem handle;
    cl_mem_object_type type;
    size_t size;
    size_t pixel_size, extent[3]; /* 1 and {size, 1, 1} for a buffer */
    cl_mem_flags flags;
    cl_image_format format;
    size_t offset, row_pitch; /* in the parent */
    /* Roots only. */
    uint64_t version; /* of the last command that may have written it */
    uint64_t serial;  /* of its handle, in the order of creation, if it is no larger than a chunk */
    cl_event guard;   /* a migrator's read in flight, which writers must wait for */
    struct svm *svm;  /* if the app has an address for it */
};

static inline uint64_t memory_version(const struct memory *root)
{
    return root->svm ? MAX(root->version, root->context->launched) : root->version;
}

struct sampler {
    struct object object;
    cl_sampler handle;
};

struct build {
    struct object object;
    struct context *context;
    const struct device *device;
    cl_program handle;
    struct buffer identity; /* what its native binary is good for */
};

/* A kernel of a build. All of the app's cl_kernels of one name share it: launches carry arguments.
 */
struct function {
    struct object object;
    struct build *build;
    cl_kernel handle;
    cl_uint argument_count;
    struct argument_words *set; /* what the driver's kernel holds now */
    uint64_t svm_changes;       /* its context's, when the driver was told what it may reach */
};

/* An event for which the driver has been asked to call back. */
struct watch {
    struct node node;
    struct executor *executor;
    uint64_t event;
    bool succeeded;
};

/* See sharing/allowance.h. Changes are under owner_lock. */
struct allowance {
    _Atomic uint64_t size, reserved;
    _Atomic uint64_t wanted; /* in all, by an allocation that waits */
    _Atomic bool is_closing; /* a spill is to come, so the app may start nothing new */
    bool is_denied;
};

/* See svm.h. The reply to `count_addresses` has these. */
struct address_counts {
    uint64_t chosen;    /* allocations whose addresses the driver has chosen */
    uint64_t displaced; /* those among them that the app has at another address */
    uint64_t strays;    /* a migrator's transfers that have had a displaced one's address in them */
    uint64_t in_values; /* launches with an address inside a value */
};

struct executor {
    pthread_mutex_t lock;
    _Atomic unsigned references; /* its creator, its server threads, and drivers' callbacks */
    char *name;

    struct device *devices;
    size_t device_count;
    const struct device *selected[MAX_DEVICES];
    size_t selected_count;

    struct map objects;
    struct list queues, memories; /* oldest first */
    struct list scanners;
    uint64_t version; /* counts commands */
    _Atomic uint64_t device_bytes;
    uint64_t memory_limit; /* zero for none */

    /* See svm.h. */
    struct address_set app_addresses, displaced_in_app, displaced_on_device;
    struct address_counts address_counts;
    bool reported_stray;

    /* See sharing/. A set of devices has a bit for each one's number. */
    struct activity *_Atomic activity;
    struct allowance allowance;
    _Atomic uint32_t admissions; /* a futex, for those whose messages are held back */
    _Atomic uint64_t used_devices, hidden_devices;
    _Atomic uint64_t work; /* counts the app's commands and new queues */
    _Atomic unsigned waits_for_device;
    _Atomic bool hurries;   /* the app is on its way out, and yields to nobody */
    _Atomic int64_t paused; /* for how long the app had been when it adopted this executor */

    /* See spill.h. */
    _Atomic bool spilling;
    _Atomic bool spilled, memory_wanted;
    pthread_t spiller;
    pthread_cond_t spill_ended;

    /* See freeze.h and serial.h. */
    struct freeze *freeze;
    pthread_cond_t thawed;
    struct {
        bool is_on;
        uint64_t queue; /* the one that may have unfinished commands */
        unsigned depth;
    } serial;

    struct map events;   /* unreported, by id */
    struct map failures; /* ids of events that failed, and of memory that could not be made */
    struct list busy_queues;
    size_t pending_count, unswept, staged_bytes;
    struct buffer waits, ended;
    _Atomic bool sweep_wanted, ping_wanted, spill_wanted;

    /*
     * `owner` is for reaching the app. Whether a client is the app, its own `owns` says.
     * Changing it takes both locks, this one last, so that a callback needs only this one.
     */
    pthread_mutex_t owner_lock;
    struct client *owner;
    struct buffer notice;    /* for the next ping to carry; under owner_lock alone */
    struct list called_back; /* watches whose events have ended; likewise */
    _Atomic bool adopted, leaving, abandoned;
    _Atomic unsigned connections, jobs;
    _Atomic uint64_t heard; /* counts messages: the owner's, once there is one */

    int listener;
    pthread_t acceptor;

    /* Lets go of what migrators keep about an object that is about to be destroyed. */
    void (*forget)(struct executor *executor, const struct object *object);

    /* The worker's policy, which is never called under a lock. */
    void (*changed)(void);
    void (*ask)(const char *request, size_t size, struct buffer *reply);
};

struct job {
    struct client *client;
    uint64_t tag;
    cl_int status;
    struct object *subject; /* kept alive for the job, if set */
    void (*wait)(struct job *job);
    void (*end)(struct job *job); /* replies */
};

#define DECLARE_HANDLER(op, name)                                                                  \
    struct job *run_##name(struct client *client, const struct message *message);
FOR_EACH_EXECUTOR_MESSAGE(DECLARE_HANDLER)

/* Reads one into an empty buffer, with a NUL after it. */
#define READ_INFO(buffer, function, ...)                                                           \
    ({                                                                                             \
        size_t size_ = 0;                                                                          \
        cl_int read_ = CL(function, __VA_ARGS__, 0, NULL, &size_);                                 \
        if (!read_ && !buffer_reserve(buffer, size_ + 1))                                          \
            read_ = CL_OUT_OF_HOST_MEMORY;                                                         \
        if (!read_) {                                                                              \
            memset((buffer)->data, 0, size_ + 1);                                                  \
            (buffer)->size = size_;                                                                \
        }                                                                                          \
        !read_ &&size_ ? CL(function, __VA_ARGS__, size_, (buffer)->data, NULL) : read_;           \
    })
