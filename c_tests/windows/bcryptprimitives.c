// Stands in for the DLL of that name under an older Wine.

#include <windows.h>
// After windows.h.
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(void * bytes, SIZE_T count) {
    return RtlGenRandom(bytes, (ULONG)count);
}
