#include "shim/cl/function.h"

#include "shim/cl/kernel.h"
#include "shim/remote/connection.h"

/* Past this many, only a use that needs more than any before is worth a record. */
#define MAX_USAGE 32

static void free_records(struct map *records)
{
    struct record *record;
    for (size_t cursor = 0; (record = map_next(records, &cursor));)
        record_free(record);
    map_free(records);
}

static void free_function(struct function *function)
{
    free_records(&function->usage);
    free_records(&function->sub_group_queries);
    if (function->record)
        record_free(function->record);
    answers_free(&function->answers);
    free(function->kinds);
    free(function);
}

void free_functions(struct build *build)
{
    list_for_each_safe (struct function, function, &build->functions)
        free_function(function);
}

static bool mentions(const struct build *build, const char *word)
{
    return memmem(build->recipe.data, build->recipe.size, word, strlen(word));
}

/*
 * Never more than the device that the app knows allows, wherever the kernel was made. That may be
 * more than the device reports: ROCm's figure is only for kernels that require no other size.
 */
static size_t work_group_size(const struct function *function)
{
    cl_device_id device = function->build->device;
    size_t own = answers_number(&function->answers, CL_KERNEL_WORK_GROUP_SIZE);
    bool has_moved = answers_get(&app.capabilities, CRANE_VISITS).size;
    if (!app.pooled && !has_moved)
        return own;
    size_t usual = device_number(device, CRANE_KERNEL_WORK_GROUP_LIMIT);
    size_t limit = MIN(MIN(own, device->max_work_group), usual ? usual : own);
    const size_t *local = function->required_local;
    size_t required = local[0] * local[1] * local[2];
    bool runs = required <= own && (!app.pooled || required <= device->work_group_limits[true]);
    return runs ? MAX(limit, required) : limit;
}

static cl_int create_function(struct function *function)
{
    uint64_t id = new_id();
    struct message message = {
        OP_CREATE_FUNCTION,
        .create_function = {id, function->build->object.id, text_bytes(function->name)},
    };
    struct request request = {.answers = &function->answers};
    cl_int status = ask_for(&message, &request);
    if (status)
        return status;
    function->argument_count = (cl_uint)request.value;
    message.create_function.arguments = request.value;
    function->record = record_new(id, &message);
    function->kinds = calloc(function->argument_count + 1, 1);
    if (!function->record || !function->kinds)
        return CL_OUT_OF_HOST_MEMORY;
    for (cl_uint i = 0; i < function->argument_count; i++)
        function->kinds[i] =
            (uint8_t)answers_number(&function->answers, answer_key(CRANE_ARGUMENT_KIND, i));
    struct bytes required = answers_get(&function->answers, CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
    if (required.size == sizeof(function->required_local))
        memcpy(function->required_local, required.data, required.size);
    /* NVIDIA's driver may report one byte for a kernel that has none. */
    function->uses_local_memory =
        answers_number(&function->answers, CL_KERNEL_LOCAL_MEM_SIZE) > 1 ||
        memchr(function->kinds, ARGUMENT_LOCAL, function->argument_count);
    function->work_group_size = work_group_size(function);
    function->may_use_sub_groups =
        mentions(function->build, "sub_group_") || mentions(function->build, "BuiltInSubgroup");
    return CL_SUCCESS;
}

cl_int find_function(struct build *build, const char *name, struct function **found)
{
    list_for_each (struct function, function, &build->functions) {
        if (!strcmp(function->name, name)) {
            *found = function;
            return CL_SUCCESS;
        }
    }
    size_t size = strlen(name) + 1;
    struct function *function = calloc(1, sizeof(*function) + size);
    if (!function)
        return CL_OUT_OF_HOST_MEMORY;
    function->build = build;
    memcpy(function->name, name, size);
    cl_int status = create_function(function);
    if (status) {
        free_function(function);
        return status;
    }
    list_append(&build->functions, &function->node);
    *found = function;
    return CL_SUCCESS;
}

/* A migrator would have refused the move, had the program been built by then. */
bool function_lacks_width(struct function *function)
{
    const struct build *build = function->build;
    if (build->object.id < build->device->first_unchecked_build ||
        !(function->uses_local_memory || function->may_use_sub_groups))
        return false;
    if (!function->was_refused)
        complain("cannot launch kernel \"%s\": it uses %s, and the app has moved to a device with "
                 "a narrower lock-step width than it was shown. Start it with --pool, or move it "
                 "with --force if its kernels do not rely on lock step.",
                 function->name, function->uses_local_memory ? "local memory" : "sub-groups");
    function->was_refused = true;
    return true;
}

/* Returns whether the use needs more, by any measure, than all that came before. */
static bool raise_demands(size_t *most, const struct usage_fields *usage)
{
    size_t demands[DEMANDS] = {
        [DEMAND_ITEMS] = usage->local[0] * usage->local[1] * usage->local[2],
        [DEMAND_LOCAL_MEMORY] = usage->local_memory,
        [DEMAND_CONSTANT_SIZE] = usage->constant_size,
    };
    for (size_t i = 0; i < usage->dimensions; i++) {
        size_t bits = 64 - (size_t)__builtin_clzl((usage->offset[i] + usage->size[i]) | 1);
        demands[DEMAND_WIDTH + i] = usage->local[i];
        demands[DEMAND_RANGE_BITS] = MAX(demands[DEMAND_RANGE_BITS], bits);
        demands[DEMAND_UNEVEN] |= usage->local[i] && usage->size[i] % usage->local[i];
    }
    bool raised = false;
    for (size_t i = 0; i < DEMANDS; i++) {
        raised |= demands[i] > most[i];
        most[i] = MAX(most[i], demands[i]);
    }
    return raised;
}

bool note_usage(struct function *function, uint64_t key, struct usage_fields usage)
{
    if (map_get(&function->usage, key) || (!raise_demands(function->most, &usage) &&
                                           !usage.promised && function->usage.count >= MAX_USAGE))
        return false;
    usage.id = new_id();
    usage.function = function->record->id;
    record_keep(&function->usage, key, usage.id, &(struct message){OP_USAGE, .usage = usage});
    return true;
}

cl_int ask_sub_group_info(struct function *function, struct sub_group_info_fields query,
                          bool implied, struct buffer *answer)
{
    query.function = function->record->id;
    cl_int status = ask_for(&(struct message){OP_SUB_GROUP_INFO, .sub_group_info = query},
                            &(struct request){.text = answer});
    uint64_t key = hash_mix(hash_mix(query.param, answer->size), implied);
    for (size_t i = 0; i < word_count(query.input); i++)
        key = hash_mix(key, word_at(query.input, i));
    if (status || map_get(&function->sub_group_queries, key))
        return status;
    struct sub_group_query_fields record = {
        new_id(), query.function, query.param, query.input, buffer_bytes(answer), implied,
    };
    record_keep(&function->sub_group_queries, key, record.id,
                &(struct message){OP_SUB_GROUP_QUERY, .sub_group_query = record});
    return CL_SUCCESS;
}
