/* The way into and out of every OpenCL call. */
#pragma once

#include "shim/core/call.h"

/* Connects the app. That takes every layer, so session.c provides it. */
extern void (*const on_first_call)(void);

void call_enter(struct call *call);
void call_leave(struct call *call);

/* What a refused call returns. A release succeeds, and leaves its object to the process's end. */
cl_int call_refusal(const struct call *call);

/* A function that returns an object has a parameter of this name, which hides the constant. */
enum {
    errcode
};

/* The caller must not touch the app's state if the call is refused. */
#define ENTER_CALL()                                                                               \
    __attribute__((cleanup(call_leave))) struct call call = {__func__};                            \
    call_enter(&call)

#define API_CALL()                                                                                 \
    ENTER_CALL();                                                                                  \
    if (call.refused)                                                                              \
    return _Generic(errcode,                                                                       \
        cl_int *: fail((cl_int *)errcode, call_refusal(&call)),                                    \
        default: call_refusal(&call))
