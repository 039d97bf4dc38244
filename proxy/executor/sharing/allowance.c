#include "proxy/executor/sharing/allowance.h"

#include "proxy/executor/migration/spill.h"

/* An overflow gives a size that the handler refuses in any case. */
static uint64_t allocation_size(const struct message *message)
{
    const struct create_image_fields *image = &message->create_image;
    if (message->op == OP_CREATE_IMAGE && !image->parent)
        return image->extent[0] * image->extent[1] * image->extent[2] * image->pixel_size;
    if (message->op == OP_RESERVE_ADDRESS)
        return message->reserve_address.size;
    return message->op == OP_CREATE_BUFFER ? message->create_buffer.size : 0;
}

/* False while it has to wait. One that is to fail goes on, and its handler refuses it. */
static bool reserve(struct executor *executor, uint64_t size)
{
    struct allowance *allowance = &executor->allowance;
    uint64_t used = executor->device_bytes, total = used + size;
    bool is_hopeless = total < used || (executor->memory_limit && total > executor->memory_limit);
    pthread_mutex_lock(&executor->owner_lock);
    bool fits = !is_hopeless && total <= allowance->size;
    uint64_t wanted = fits || is_hopeless || allowance->is_denied ? 0 : total;
    if (fits)
        allowance->reserved = total;
    allowance->is_denied = false;
    bool is_news = atomic_exchange(&allowance->wanted, wanted) != wanted;
    pthread_mutex_unlock(&executor->owner_lock);
    if (is_news)
        executor->changed();
    return !wanted;
}

bool allowance_admits(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    struct allowance *allowance = &executor->allowance;
    bool is_away = executor->spilling || (allowance->is_closing && client->owns);
    if (is_away && spill_holds_up(message)) {
        if (executor->spilling && !atomic_exchange(&executor->memory_wanted, true))
            executor->changed();
        return false;
    }
    uint64_t size = allocation_size(message);
    return !size || reserve(executor, size);
}

void allowance_settle(struct executor *executor, const struct message *message)
{
    if (executor->allowance.reserved && allocation_size(message))
        executor->allowance.reserved = 0;
}

void allowance_set(struct executor *executor, uint64_t size)
{
    pthread_mutex_lock(&executor->owner_lock);
    uint64_t reserved = executor->allowance.reserved, used = executor->device_bytes;
    executor->allowance.size = executor->spilled ? size : MAX(size, MAX(reserved, used));
    pthread_mutex_unlock(&executor->owner_lock);
    futex_wake_all(&executor->admissions);
}

void allowance_deny(struct executor *executor)
{
    pthread_mutex_lock(&executor->owner_lock);
    /* If it is spilled, it now needs only the room to come back and be told. */
    executor->allowance.is_denied |= atomic_exchange(&executor->allowance.wanted, 0) != 0;
    pthread_mutex_unlock(&executor->owner_lock);
    futex_wake_all(&executor->admissions);
}
