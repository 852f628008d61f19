/* Valid as C99 and as C++. The header comes first, so it must stand on its own. */
#include <tagwire.h>

#include <stdio.h>

int main(void) { return puts(tagwire_version()) < 0; }
