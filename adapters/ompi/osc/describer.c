/* Names windows for `tagwire status`, and says which locks a rank holds or waits for. */
#include "../describer.h"

#include "osc.h"

/* The lock keeps a window from being freed while another thread describes it. */
static LIST_HEAD(, osc_window) windows;
static pthread_mutex_t windows_lock = PTHREAD_MUTEX_INITIALIZER;

void osc_list_window(osc_window_t *window, const ompi_win_t *win) {
    pthread_mutex_lock(&windows_lock);
    window->win = win;
    LIST_INSERT_HEAD(&windows, window, others);
    pthread_mutex_unlock(&windows_lock);
}

void osc_unlist_window(osc_window_t *window) {
    pthread_mutex_lock(&windows_lock);
    LIST_REMOVE(window, others);
    pthread_mutex_unlock(&windows_lock);
}

static void write_name(const osc_window_t *window, char *name, size_t size) {
    if (window->win->w_name[0])
        snprintf(name, size, "window %s", window->win->w_name);
    else
        snprintf(name, size, "window %d", window->win->w_f_to_c_index);
}

bool osc_name_window(const ompi_communicator_t *comm, char *name, size_t size) {
    const osc_window_t *window;
    pthread_mutex_lock(&windows_lock);
    LIST_FOREACH(window, &windows, others) {
        if (window->comm == comm) break;
    }
    if (window) write_name(window, name, size);
    pthread_mutex_unlock(&windows_lock);
    return window;
}

static void add_lock(tagwire_description *description, const osc_lock_wait_t *lock) {
    const ompi_communicator_t *comm = lock->window->comm;
    tagwire_lock_description described = {
        .size = sizeof described,
        .context = pml_context_number(comm),
        .target = pml_world_rank(comm, lock->target),
        .holder = lock->holder < 0 ? -1 : pml_world_rank(comm, lock->holder),
        .awaited_since_ns = lock->since_ns,
        .is_exclusive = lock->hold == OSC_EXCLUSIVE,
    };
    write_name(lock->window, described.window, sizeof described.window);
    tagwire_description_add_lock(description, &described);
}

bool osc_describe_awaited_lock(tagwire_description *description) {
    osc_lock_wait_t lock = osc_awaited_lock();
    if (lock.window) add_lock(description, &lock);
    return !lock.window || lock.is_held;
}

void osc_describe_held_locks(void *unused, tagwire_description *description) {
    (void)unused;
    const osc_window_t *window;
    pthread_mutex_lock(&windows_lock);
    LIST_FOREACH(window, &windows, others) {
        for (int rank = 0; rank < window->ranks; rank++) {
            osc_hold_t hold = __atomic_load_n(&window->peers[rank].hold, __ATOMIC_RELAXED);
            if (hold >= OSC_SHARED)
                add_lock(description, &(osc_lock_wait_t){window, rank, -1, hold, .since_ns = 0});
        }
    }
    pthread_mutex_unlock(&windows_lock);
}
